#include "core/framework/memory_pattern.h"

#include <algorithm>

namespace tenon {

MemoryPattern::MemoryPattern(const SequentialExecutionPlan& plan, const ArenaPlan& arena,
                             Location location)
    : plan_(plan),
      arena_(arena),
      alignment_(location == Location::kHost ? kHostAlignment : kDeviceAlignment),
      solver_(arena.values.size()),
      buffers_(arena.values.size()),
      offsets_(arena.values.size()) {
  for (size_t i = 0; i < buffers_.size(); ++i) streams_ = std::max(streams_, StreamOf(i) + 1);
  if (streams_ == 1) return;
  stream_buffers_ = buffers_;
  stream_offsets_ = apart_offsets_ = offsets_;
}

int32_t MemoryPattern::StreamOf(size_t buffer) const {
  return plan_.steps[plan_.values[arena_.values[buffer]].producer].stream;
}

planner::Buffer MemoryPattern::BufferFor(ValueIndex value, std::span<const Tensor> tensors) const {
  planner::Buffer buffer = {
      .size = static_cast<size_t>(RoundUp(tensors[value].byte_size(), alignment_))};
  for (const ValueIndex input : plan_.values[value].may_overwrite) {
    // An input that is broadcast is smaller, and is read more than once.
    if (tensors[input].size() != tensors[value].size()) continue;
    buffer.tied_to = plan_.values[plan_.values[input].base].buffer;
    break;
  }
  return buffer;
}

absl::Status MemoryPattern::Update(std::span<const Tensor> tensors, size_t reserved) {
  const bool may_be_loose = bytes_ <= reserved;
  bool fits = true;
  size_t end_to_end = 0;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const planner::Buffer buffer = BufferFor(arena_.values[i], tensors);
    fits &= buffer.tied_to == buffers_[i].tied_to &&
            (may_be_loose ? buffer.size <= buffers_[i].size : buffer.size == buffers_[i].size);
    if (__builtin_add_overflow(end_to_end, buffer.size, &end_to_end)) {
      return absl::ResourceExhaustedError("the request's tensors outgrow the address space");
    }
  }
  if (fits) return absl::OkStatus();

  bytes_ = 0;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    buffers_[i] = BufferFor(arena_.values[i], tensors);
    offsets_[i] = bytes_;
    bytes_ += buffers_[i].size;
  }
  if (!plan_.options.reuse) return absl::OkStatus();
  bytes_ = solver_.Solve(arena_.conflicts, buffers_, offsets_);
  if (streams_ > 1) KeepStreamsApartIfSmaller();
  return absl::OkStatus();
}

// Conflicts among streams are no longer intervals, and now and then the greedy solver does worse
// on the whole than on each stream's buffers alone.
void MemoryPattern::KeepStreamsApartIfSmaller() {
  size_t apart = 0;
  for (int32_t stream = 0; stream < streams_ && apart < bytes_; ++stream) {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      planner::Buffer& buffer = stream_buffers_[i] =
          StreamOf(i) == stream ? buffers_[i] : planner::Buffer();
      if (buffer.tied_to != planner::kUntied && StreamOf(buffer.tied_to) != stream) {
        buffer.tied_to = planner::kUntied;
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
