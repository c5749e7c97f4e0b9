#include "core/framework/sliced_region.h"

#include <algorithm>
#include <atomic>

namespace tenon {
namespace {

// Gives a slice its part of each of the region's results.
class PartSink final : public FetchSink {
 public:
  PartSink(Args results, int64_t blocks, int64_t first)
      : results_(results), blocks_(blocks), first_(first) {}

  absl::StatusOr<void*> AddressFor(size_t fetch, const Tensor& /*tensor*/) override {
    const Tensor& whole = results_[static_cast<int>(fetch)];
    return whole.as<std::byte>() + whole.byte_size() / blocks_ * first_;
  }

  absl::Status Take(size_t /*fetch*/, const OrtValue& /*value*/) override {
    return absl::InternalError("a slice makes only tensors");
  }

 private:
  Args results_;
  int64_t blocks_;
  int64_t first_;
};

}  // namespace

SlicedRegion::SlicedRegion(ExecutionFrame& parent, StepIndex step, const Runtime& runtime)
    : parent_(parent), index_(step), step_(parent.plan().steps[step]) {
  crews_[0].runtime = {.intra_op = runtime.intra_op, .search = runtime.search};
  crews_[1].runtime = {.intra_op = &one_thread_, .search = runtime.search};
}

void SlicedRegion::Feed(ExecutionFrame& frame, int64_t first, int64_t count) const {
  const SequentialExecutionPlan& plan = frame.plan();
  frame.set_share({size_.blocks, count});
  for (size_t i = 0; i < plan.feeds.size(); ++i) {
    const Tensor& whole = parent_.tensors()[parent_.plan().inputs(step_)[i]];
    const bool is_cut = plan.wholes[plan.feeds[i]] != kNone;
    frame.SetFeed(i, is_cut ? Cut::Of(whole, size_.blocks)->Slice(whole, first, count) : whole);
  }
}

absl::Status SlicedRegion::Bind() {
  auto& [runtime, frames] = crew();
  while (std::ssize(frames) <= size_.at_once) {
    frames.push_back(std::make_unique<ExecutionFrame>(step_.subplans[0], runtime, &parent_));
  }
  arena_stride_ = 0;
  for (int i = 0; i <= size_.at_once; ++i) {
    const int64_t count = i == 0 ? size_.blocks % size_.per_slice : size_.per_slice;
    if (count == 0) continue;
    Feed(*frames[i], 0, count);
    TENON_RETURN_IF_ERROR(frames[i]->Bind(0));
    arena_stride_ = std::max(arena_stride_, frames[i]->pattern(0, Location::kHost).bytes());
  }
  return absl::OkStatus();
}

absl::Status SlicedRegion::RunSlice(int64_t slice, int worker, const RunControl& control) {
  const int64_t first = slice * size_.per_slice;
  const int64_t count = std::min(size_.per_slice, size_.blocks - first);
  ExecutionFrame& frame = *crew().frames[count < size_.per_slice ? 0 : 1 + worker];
  Feed(frame, first, count);
  const ComputeContext context = parent_.ContextOf(index_);
  PartSink sink(context.outputs, size_.blocks, first);
  return Execute(frame, sink, control, context.scratch + worker * arena_stride_);
}

absl::Status SlicedRegion::Run(const RunControl& control) {
  if (size_.at_once == 1) {
    for (int64_t slice = 0; slice < size_.slices(); ++slice) {
      TENON_RETURN_IF_ERROR(RunSlice(slice, 0, control));
    }
    return absl::OkStatus();
  }
  absl::Status failure;
  std::atomic<bool> failed = false;
  parent_.ContextOf(index_).threads->For(size_.slices(), [&](int64_t slice, int worker) {
    if (failed) return;
    const absl::Status status = RunSlice(slice, worker, control);
    if (status.ok()) return;
    failed = true;
    const std::lock_guard lock(failure_mutex_);
    failure.Update(status);
  });
  return failure;
}

}  // namespace tenon
