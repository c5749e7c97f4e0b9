#include "core/framework/footprint.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/framework/plan_verifier.h"
#include "core/framework/sliced_region.h"

namespace tenon {
namespace {

// Follows the values that have allocations of their own through a run.
class OwnedBytes {
 public:
  explicit OwnedBytes(const ExecutionFrame& frame) : frame_(frame), plan_(frame.plan()) {}

  void Run(const Region& region) {
    for (const StepIndex index : region.steps) {
      plan_.ForEachWritten(plan_.steps[index], [&](ValueIndex value) {
        const Location location = plan_.values[value].location;
        peak_[location] = std::max(peak_[location], now_[location] += BytesOf(value));
      });
      if (!region.asynchronous()) Release(index);
    }
    if (!region.asynchronous()) return;
    for (const StepIndex index : region.steps) Release(index);
  }

  const PerLocation<size_t>& peak() const { return peak_; }

 private:
  size_t BytesOf(ValueIndex index) const {
    const ValuePlan& value = plan_.values[index];
    const bool sized =
        value.kind == AllocKind::kOwned && plan_.steps[value.producer].kind != StepKind::kDynamic;
    return sized ? frame_.tensors()[index].byte_size() : 0;
  }

  void Release(StepIndex index) {
    for (const ValueIndex value : plan_.steps[index].releases) {
      now_[plan_.values[value].location] -= BytesOf(value);
    }
  }

  const ExecutionFrame& frame_;
  const SequentialExecutionPlan& plan_;
  PerLocation<size_t> now_;
  PerLocation<size_t> peak_;
};

void AddBytesToAllocate(const ExecutionFrame& frame, size_t segments, PerLocation<size_t>& bytes) {
  const SequentialExecutionPlan& plan = frame.plan();
  OwnedBytes owned(frame);
  for (const Segment& segment : std::span(plan.segments).first(segments)) {
    for (const Region& region : segment.regions) owned.Run(region);
    for (StepIndex index = segment.begin; index < segment.end; ++index) {
      const Step& step = plan.steps[index];
      const ExecutionFrame* const branch = frame.active_child(index);
      if (step.kind != StepKind::kBranch || branch == nullptr) continue;
      AddBytesToAllocate(*branch, 1, bytes);
      for (int32_t i = 0; i < step.output_count; ++i) {
        if (plan.outputs(step)[i] != kNone) continue;
        bytes[Location::kHost] += branch->tensors()[branch->plan().fetches[i]].byte_size();
      }
    }
  }
  for (const Location location : kLocations) {
    bytes[location] += owned.peak()[location];
    // A branch's host arena is its step's scratch.
    if (location == Location::kHost && frame.parent() != nullptr) continue;
    const size_t needed = frame.ArenaBytes(location, segments);
    bytes[location] += needed - std::min(needed, frame.arena_capacity(location));
  }
}

// Where the arenas of a frame lie in those of the main graph, if they do.
using Bases = PerLocation<std::optional<size_t>>;

class Mapper {
 public:
  Mapper(const ExecutionFrame& frame, const Bases& bases, MemoryMap& map)
      : frame_(frame), plan_(frame.plan()), bases_(bases), map_(map), spans_(plan_.steps.size()) {}

  void Append() {
    for (const Segment& segment : plan_.segments) {
      for (const Region& region : segment.regions) {
        for (const StepIndex index : region.steps) AppendStep(index);
      }
    }
    const std::vector<StepIndex> last_touches = LastTouches(plan_);
    for (ValueIndex value = 0; value < std::ssize(plan_.values); ++value) {
      if (last_touches[value] != kNone) AppendBuffer(value, last_touches[value]);
    }
  }

 private:
  struct Span {
    int32_t first;
    int32_t last;
  };

  Placement PlacementOf(ValueIndex index) const {
    const ValuePlan& value = plan_.values[index];
    return frame_.pattern(plan_.steps[value.producer].segment, value.location)
        .placements()[value.buffer];
  }

  void AppendStep(StepIndex index) {
    const Step& step = plan_.steps[index];
    if (step.kind == StepKind::kAlias) return;
    const auto first = static_cast<int32_t>(map_.steps.size());
    if (const ExecutionFrame* child = frame_.active_child(index)) {
      Bases bases;
      if (step.kind == StepKind::kBranch && bases_[Location::kHost] &&
          plan_.values[step.scratch].kind == AllocKind::kArena) {
        bases[Location::kHost] = *bases_[Location::kHost] + PlacementOf(step.scratch).offset;
      }
      Mapper(*child, bases, map_).Append();
    }
    if (step.kind == StepKind::kSliced)
      AppendRegion(frame_.region(index), PlacementOf(step.scratch).offset);
    if (std::ssize(map_.steps) == first) {
      map_.steps.push_back({std::string(plan_.NameOf(step)), std::string(step.op_type())});
    }
    spans_[index] = {first, static_cast<int32_t>(map_.steps.size() - 1)};
  }

  void AppendRegion(const SlicedRegion& region, size_t offset) {
    const auto first_step = static_cast<int32_t>(map_.steps.size());
    const size_t first_buffer = map_.buffers.size();
    Mapper(region.frame(), {{offset}}, map_).Append();
    const size_t count = map_.buffers.size() - first_buffer;
    for (size_t i = 0; i < (region.size().at_once - 1) * count; ++i) {
      MemoryMap::Buffer next = map_.buffers[first_buffer + i];
      next.offset += region.arena_stride();
      map_.buffers.push_back(std::move(next));
    }
    map_.regions.push_back(
        {first_step, static_cast<int32_t>(map_.steps.size() - 1), region.size()});
  }

  void AppendBuffer(ValueIndex index, StepIndex last_touch) {
    const ValuePlan& value = plan_.values[index];
    const Tensor& tensor = frame_.tensors()[index];
    if (value.producer == kNone || value.cache != kNone || tensor.size() == 0) return;
    const Step& producer = plan_.steps[value.producer];
    // The branch or the slice has listed what that scratch holds.
    if (!producer.subplans.empty() && producer.scratch == index) return;

    MemoryMap::Buffer buffer = {.name = plan_.names.name(index),
                                .type = absl::StrCat(tensor.type, tensor.shape),
                                .kind = MemoryMap::Kind::kDynamic,
                                .location = value.location,
                                .size = tensor.byte_size(),
                                .first = spans_[value.producer].first,
                                .last = spans_[last_touch].last};
    if (value.kind == AllocKind::kFetch && frame_.parent() == nullptr) {
      buffer.kind = MemoryMap::Kind::kOutput;
      buffer.last = static_cast<int32_t>(map_.steps.size() - 1);
    } else if (value.kind == AllocKind::kArena && PlacementOf(index).fetch == kNone) {
      if (const std::optional<size_t>& base = bases_[value.location]) {
        buffer.kind = MemoryMap::Kind::kArena;
        buffer.offset = *base + PlacementOf(index).offset;
      }
    } else if (value.kind != AllocKind::kOwned) {
      return;
    }
    map_.buffers.push_back(std::move(buffer));
  }

  const ExecutionFrame& frame_;
  const SequentialExecutionPlan& plan_;
  const Bases bases_;
  MemoryMap& map_;
  std::vector<Span> spans_;  // Of each step, among the map's.
};

}  // namespace

PerLocation<size_t> BytesToAllocate(const ExecutionFrame& frame, size_t segments) {
  PerLocation<size_t> bytes;
  AddBytesToAllocate(frame, segments, bytes);
  return bytes;
}

MemoryMap MapOf(const ExecutionFrame& frame, const WeightStore& weights) {
  MemoryMap map;
  Mapper(frame, {{0, 0, 0}}, map).Append();
  for (const Location location : kLocations) {
    map.arena_bytes[location] = frame.ArenaBytes(location, frame.plan().segments.size());
  }
  for (const Weight& weight : weights.weights()) {
    if (weight.bytes == 0 || map.steps.empty()) continue;
    map.buffers.push_back({.name = weight.name,
                           .type = weight.type,
                           .kind = MemoryMap::Kind::kWeight,
                           .location = weight.location,
                           .offset = weight.offset,
                           .size = weight.bytes,
                           .last = static_cast<int32_t>(map.steps.size() - 1)});
  }
  return map;
}

}  // namespace tenon
