#include "core/framework/memory_pattern.h"

namespace tenon {

MemoryPattern::MemoryPattern(const SequentialExecutionPlan& plan, const ArenaPlan& arena,
                             Location location)
    : plan_(plan),
      arena_(arena),
      alignment_(location == Location::kHost ? kHostAlignment : kDeviceAlignment),
      solver_(arena.values.size()),
      buffers_(arena.values.size()),
      offsets_(arena.values.size()) {}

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

absl::Status MemoryPattern::Update(std::span<const Tensor> tensors) {
  bool fits = true;
  size_t end_to_end = 0;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const planner::Buffer buffer = BufferFor(arena_.values[i], tensors);
    fits &= buffer.size <= buffers_[i].size && buffer.tied_to == buffers_[i].tied_to;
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
  if (plan_.options.reuse) bytes_ = solver_.Solve(arena_.conflicts, buffers_, offsets_);
  return absl::OkStatus();
}

}  // namespace tenon
