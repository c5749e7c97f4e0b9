#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/framework/execution_plan.h"
#include "core/framework/memory_pattern.h"
#include "core/framework/ort_value.h"
#include "core/framework/stream_set.h"

namespace tenon {

// What a session lends to its frames.
struct Runtime {
  ThreadPool* intra_op = nullptr;
  ThreadPool* inter_op = nullptr;  // Needed by plans with several host streams.
  const DeviceProvider* device = nullptr;

  absl::StatusOr<Storage> Allocate(Location location, size_t bytes) const {
    return location == Location::kHost ? AllocateHost(bytes) : device->Allocate(location, bytes);
  }
};

// All mutable state of one request: the shape and address of every value, each step's parameters,
// and the arenas. One thread uses a frame at a time; `plan` and `runtime` must outlive it.
//
// A frame remembers its last binding and redoes only the steps whose inputs changed. After any
// failure it is ready for the next request.
class ExecutionFrame {
 public:
  ExecutionFrame(const SequentialExecutionPlan& plan, const Runtime& runtime,
                 const ExecutionFrame* parent = nullptr);

  const SequentialExecutionPlan& plan() const { return plan_; }
  const ExecutionFrame* parent() const { return parent_; }  // Null for the main graph.

  // Every feed that the plan reads must be set before each request, with the graph's type. It is
  // never written. Binding reads its elements only if the segment watches them.
  void SetFeed(size_t input, const Tensor& tensor);
  absl::Status SetFeed(size_t input, const OrtValue& value);

  // Sizes and places every value of a segment; those before it must have run. Allocates no arena.
  // Cheap when the shapes are unchanged.
  absl::Status Bind(size_t segment);

  const MemoryPattern& pattern(size_t segment, Location location) const;
  // What a bound segment holds for its inner values and scratch, at all locations together.
  size_t PlannedBytes(size_t segment) const;
  std::span<const Tensor> tensors() const { return tensors_; }

  // Backs a bound segment's patterns with memory. `host_arena`, if given, is used in place of the
  // frame's own.
  absl::Status ReserveArenas(size_t segment, std::byte* host_arena);
  std::byte* arena(Location location) const { return arenas_[location].base; }
  void FreeArenas();

  // Gives an address to a fetch of a bound segment, and to what a step of it writes.
  void PlaceFetch(size_t fetch, void* address) { tensors_[plan_.fetches[fetch]].data = address; }
  absl::Status Place(StepIndex step);

  // Whether a step has nothing to do, since all its outputs are empty.
  bool idle(StepIndex step) const { return steps_[step].idle; }
  ComputeContext ContextOf(StepIndex step) const;

  // A value as a dynamic step sees it: a plain tensor is only lent.
  OrtValue Lend(ValueIndex value) const;
  // Takes what a dynamic step made.
  absl::Status Adopt(ValueIndex index, OrtValue value);

  // Frees the owned values that `step` was the last to use.
  void Release(StepIndex step);
  // Ends a request: frees every owned value and lets go of the feeds.
  void ReleaseAll();

  // The frame of one of a step's subgraphs. It is made when first asked for.
  ExecutionFrame& child(StepIndex step, size_t subgraph);
  // Feeds that frame the values that its graph captures.
  absl::Status FeedCaptures(StepIndex step, size_t subgraph);
  // The branch that an If's condition selects.
  absl::StatusOr<size_t> ChosenBranch(StepIndex step) const;

  StreamSet& streams() { return streams_; }
  // Changes whenever any step's parameters may have.
  int64_t binding_number() const { return bindings_; }

 private:
  // Memory that is kept between requests, and replaced when it is too small.
  struct Block {
    Storage storage;
    size_t capacity = 0;
  };

  struct ValueState {
    int64_t changed_at = 0;
    int64_t alias_offset = 0;  // In bytes, from its step's input.
    Block block;
    OrtValue held;
    std::vector<std::byte> last_seen;  // Of a watched value.
  };

  struct StepState {
    int64_t bound_at = -1;
    bool idle = false;
    std::any params;
    std::vector<std::unique_ptr<ExecutionFrame>> children;
  };

  struct SegmentState {
    int64_t bound_at = -1;
    std::vector<MemoryPattern> patterns;  // By location.
  };

  struct Arena {
    Block block;
    std::byte* base = nullptr;
  };

  void MarkChanged(ValueIndex value) { values_[value].changed_at = ++clock_; }
  void SetLayout(ValueIndex value, const Dims& shape, const Dims& strides);
  absl::Status SetShape(ValueIndex value, const Dims& shape);
  void Watch(ValueIndex value);
  bool IsStale(StepIndex step) const;

  absl::Status BindStep(StepIndex step);
  absl::Status InferShapes(const Step& step);
  absl::Status BindAlias(const Step& step);
  absl::Status BindKernel(StepIndex step);
  absl::Status Evaluate(StepIndex step);
  absl::Status BindBranch(StepIndex step);
  absl::Status PlaceValue(const Step& step, ValueIndex value);

  const SequentialExecutionPlan& plan_;
  const Runtime& runtime_;
  const ExecutionFrame* parent_;
  std::vector<Tensor> tensors_;
  std::vector<ValueState> values_;
  std::vector<StepState> steps_;
  std::vector<SegmentState> segments_;
  std::vector<ValueIndex> transient_;  // What ReleaseAll lets go of.
  std::vector<Dims> shapes_;           // Room for any step's output shapes.
  PerLocation<Arena> arenas_;
  StreamSet streams_;
  int64_t clock_ = 0;  // Ticks whenever a value changes in a way that binding cares about.
  int64_t bindings_ = 0;
};

}  // namespace tenon
