#include "core/framework/memory_pattern.h"

#include <algorithm>
#include <ranges>

#include "core/framework/layout_search.h"

namespace tenon {
namespace {

// Whether `part` is one run of the bytes of `whole`, from which it differs along one axis at most.
bool IsRunOf(const Dims& part, const Dims& whole) {
  const auto axis = std::ranges::mismatch(part, whole).in1 - part.begin();
  return axis == part.size() || whole.Product(0, static_cast<int>(axis)) == 1;
}

}  // namespace

MemoryPattern::MemoryPattern(const SequentialExecutionPlan& plan, const ArenaPlan& arena,
                             Location location)
    : plan_(plan),
      arena_(arena),
      alignment_(AlignmentAt(location)),
      solver_(arena.values.size()),
      wanted_(arena.values.size()),
      buffers_(arena.values.size()),
      offsets_(arena.values.size()),
      placements_(arena.values.size()) {
  for (size_t i = 0; i < buffers_.size(); ++i) streams_ = std::max(streams_, StreamOf(i) + 1);
  if (streams_ == 1) return;
  stream_buffers_ = buffers_;
  stream_offsets_ = apart_offsets_ = offsets_;
}

int32_t MemoryPattern::StreamOf(size_t buffer) const {
  return plan_.steps[plan_.values[arena_.values[buffer]].producer].stream;
}

absl::Status MemoryPattern::Update(std::span<const Tensor> tensors, size_t reserved,
                                   LayoutSearch* search) {
  for (size_t i = 0; i < wanted_.size(); ++i) {
    wanted_[i] = {static_cast<size_t>(RoundUp(tensors[arena_.values[i]].byte_size(), alignment_))};
    placements_[i] = {};
  }
  for (const ValueIndex heir : std::views::reverse(arena_.heirs)) Bequeath(heir, tensors);

  bool fits = bytes_ <= reserved;
  size_t wanted_bytes = 0;
  size_t placed_bytes = 0;
  for (size_t i = 0; i < wanted_.size(); ++i) {
    fits &= wanted_[i].size <= buffers_[i].size && wanted_[i].heir == buffers_[i].heir &&
            wanted_[i].offset_in_heir == buffers_[i].offset_in_heir;
    placed_bytes += buffers_[i].size;
    wanted_bytes += wanted_[i].size;
    if (wanted_bytes > size_t{1} << 62) {
      return absl::ResourceExhaustedError("the request's tensors outgrow the address space");
    }
  }
  if (!(fits && wanted_bytes > placed_bytes / 2) && wanted_ != buffers_) Solve(search);
  for (size_t i = 0; i < wanted_.size(); ++i) {
    if (placements_[i].fetch == kNone) placements_[i].offset = offsets_[i];
  }
  return absl::OkStatus();
}

void MemoryPattern::Bequeath(ValueIndex heir, std::span<const Tensor> tensors) {
  const ValuePlan& value = plan_.values[heir];
  if (!value.joins) {
    // An input that is broadcast is smaller, and is read more than once.
    const auto input = std::ranges::find(value.may_overwrite, tensors[heir].size(),
                                         [&](ValueIndex v) { return tensors[v].size(); });
    if (input != value.may_overwrite.end()) Bequeath(*input, heir, 0);
    return;
  }
  if (tensors[heir].size() == 0) return;  // As it is where a forecast cannot size it.
  auto candidate = value.may_overwrite.begin();
  size_t offset = 0;
  for (const ValueIndex input : plan_.inputs(plan_.steps[value.producer])) {
    if (candidate == value.may_overwrite.end()) break;
    if (input == *candidate) {
      ++candidate;
      if (offset % alignment_ == 0 && tensors[input].size() > 0 &&
          IsRunOf(tensors[input].shape, tensors[heir].shape)) {
        Bequeath(input, heir, offset);
      }
    }
    offset += tensors[input].byte_size();
  }
}

void MemoryPattern::Bequeath(ValueIndex input, ValueIndex heir, size_t offset) {
  const int32_t from = plan_.values[plan_.values[input].base].buffer;
  const int32_t to = plan_.values[heir].buffer;
  const Placement home = to == kNone ? Placement{.fetch = heir} : placements_[to];
  if (home.fetch == kNone) {
    wanted_[from].heir = to;
    wanted_[from].offset_in_heir = offset;
  } else {
    wanted_[from] = {};
    placements_[from] = {home.fetch, home.offset + offset};
  }
}

void MemoryPattern::Solve(LayoutSearch* search) {
  std::ranges::fill(buffers_, planner::Buffer());  // Nothing is placed, should the rest throw.
  bytes_ = 0;
  if (plan_.options.reuse) {
    bytes_ = solver_.Solve(arena_.conflicts, wanted_, offsets_);
    if (streams_ > 1) KeepStreamsApartIfSmaller();
    if (search != nullptr) bytes_ = search->Improve(arena_.conflicts, wanted_, offsets_, bytes_);
  } else {
    for (size_t i = 0; i < wanted_.size(); ++i) {
      offsets_[i] = std::exchange(bytes_, bytes_ + wanted_[i].size);
    }
  }
  buffers_ = wanted_;
}

// Conflicts among streams are no longer intervals, and now and then the greedy solver does worse
// on the whole than on each stream's buffers alone.
void MemoryPattern::KeepStreamsApartIfSmaller() {
  size_t apart = 0;
  for (int32_t stream = 0; stream < streams_ && apart < bytes_; ++stream) {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      planner::Buffer& buffer = stream_buffers_[i] =
          StreamOf(i) == stream ? wanted_[i] : planner::Buffer();
      if (buffer.heir != planner::kNoBuffer && StreamOf(buffer.heir) != stream) {
        buffer = {buffer.size};
      }
    }
    const size_t bytes = solver_.Solve(arena_.conflicts, stream_buffers_, stream_offsets_);
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (StreamOf(i) == stream) apart_offsets_[i] = apart + stream_offsets_[i];
    }
    apart += bytes;
  }
  if (apart >= bytes_) return;
  bytes_ = apart;
  offsets_.swap(apart_offsets_);
}

}  // namespace tenon
