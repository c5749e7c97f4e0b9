#include "core/session/slice_choice.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/session/admission.h"

namespace tenon {
namespace {

// Far too little for slices to be faster, so such a request need not wait for the search.
constexpr size_t kTinyArenaBytes = size_t{64} << 10;

}  // namespace

absl::StatusOr<FramePool::Lease> SliceChoice::Lease(Request& request, std::span<std::byte> arena,
                                                    const Slicing& slicing) const {
  request.set_sliced(slicing.nodes);
  TENON_ASSIGN_OR_RETURN(FramePool::Lease frame, frames_.Acquire(request.signature()));
  frame->SetSliceSizes(slicing.sizes);
  frame->LendArena(arena);
  TENON_RETURN_IF_ERROR(request.Feed(*frame));
  return frame;
}

absl::StatusOr<FramePool::Lease> SliceChoice::FrameFor(Request& request, std::span<std::byte> arena,
                                                       bool serial) const {
  TENON_ASSIGN_OR_RETURN(FramePool::Lease whole, Lease(request, arena, {}));
  // A failure to bind comes again in the run, which knows what to do about it.
  if (!settings_.slices || !whole->Bind(0).ok()) return whole;
  const Claim& claim = whole->memory().claim();
  const bool is_free = !claim.limited() && arena.empty() && settings_.forced_slice == 0;
  if (is_free && whole->pattern(0, Location::kHost).bytes() < kTinyArenaBytes) return whole;

  const size_t room = claim.limited() ? claim.Room() : SIZE_MAX;
  // Trying the levels again would free the very arena that the last request ran in.
  ExecutionFrame::SliceMemo& memo = whole->slice_memo();
  const ExecutionFrame::SliceMemo::Key key = {whole->binding_number(), room, arena.size(), serial};
  int level = memo.key == key ? memo.level : serial ? Slicer::kFirstSerialLevel : 0;
  std::pair<size_t, int> least = {SIZE_MAX, Slicer::kLevels - 1};
  for (bool settles = false;; ++level) {
    if (level == Slicer::kLevels) {
      level = least.second;
      settles = true;
    }
    if (memo.key != key || memo.level != level) {
      memo.key = {};
      memo.slicing = memo.slicer->Slice(whole->tensors(), level, options());
      memo.key = key;
      memo.level = level;
    }
    FramePool::Lease sliced;
    if (!memo.slicing.nodes.empty()) {
      TENON_ASSIGN_OR_RETURN(sliced, Lease(request, arena, memo.slicing));
    }
    ExecutionFrame& frame = sliced ? *sliced : *whole;
    const size_t bytes =
        claim.limited() ? BytesToClaim(request, frame, room).value_or(SIZE_MAX) : 0;
    const size_t inner =
        arena.empty() || !frame.Bind(0).ok() ? 0 : frame.pattern(0, Location::kHost).bytes();
    if (settles || (bytes <= room && inner <= arena.size()))
      return sliced ? std::move(sliced) : std::move(whole);
    least = std::min(least, {std::max(bytes, inner), level});
  }
}

absl::Status SliceChoice::ForEachForecast(Signature signature, const Runtime& runtime,
                                          const FeedOutline& feeds, Visit visit) const {
  const auto forecast = [&](const Slicing& slicing) -> absl::StatusOr<std::unique_ptr<Forecast>> {
    signature.sliced = slicing.nodes;
    TENON_ASSIGN_OR_RETURN(const SequentialExecutionPlan* const plan, frames_.PlanFor(signature));
    return Forecast::Make(*plan, runtime, feeds, slicing.sizes);
  };
  TENON_ASSIGN_OR_RETURN(std::unique_ptr<Forecast> whole, forecast({}));
  if (!settings_.slices) return visit(std::move(whole)).status();

  Slicer slicer(whole->frame().plan());
  std::vector<Slicing> seen;
  for (int level = 0; level < Slicer::kLevels; ++level) {
    const Slicing& slicing = slicer.Slice(whole->frame().tensors(), level, options());
    if (std::ranges::count(seen, slicing) > 0) continue;
    TENON_ASSIGN_OR_RETURN(std::unique_ptr<Forecast> way, forecast(seen.emplace_back(slicing)));
    TENON_ASSIGN_OR_RETURN(const bool done, visit(std::move(way)));
    if (done) break;
  }
  return absl::OkStatus();
}

}  // namespace tenon
