#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "core/framework/execution_plan.h"
#include "core/framework/memory_pattern.h"
#include "core/framework/ort_value.h"
#include "core/framework/request_memory.h"
#include "core/framework/runtime.h"
#include "core/framework/slicer.h"
#include "core/framework/stream_set.h"

namespace tenon {

class SlicedRegion;

// All mutable state of one request: the shape and address of every value, each step's parameters,
// and the arenas. One thread uses a frame at a time; `plan` and `runtime` must outlive it.
//
// A frame remembers its last binding and redoes only the steps whose inputs changed. After any
// failure it is ready for the next request.
class ExecutionFrame {
 public:
  ExecutionFrame(const SequentialExecutionPlan& plan, const Runtime& runtime,
                 ExecutionFrame* parent = nullptr);
  ExecutionFrame(const ExecutionFrame&) = delete;
  ExecutionFrame& operator=(const ExecutionFrame&) = delete;
  ~ExecutionFrame();

  const SequentialExecutionPlan& plan() const { return plan_; }
  const ExecutionFrame* parent() const { return parent_; }  // Null for the main graph.
  RequestMemory& memory() const { return memory_; }         // Shared with the parent.

  // Every feed that the plan reads must be set before each request, with the graph's type
  // unless it is a cache. Only a carried one is ever written. Binding reads its elements only if
  // the segment watches them.
  void SetFeed(size_t input, const Tensor& tensor);
  absl::Status SetFeed(size_t input, const OrtValue& value);

  // Sizes and places every value of a segment; those before it must have run. Allocates no arena.
  // Cheap when the shapes are unchanged.
  absl::Status Bind(size_t segment);

  // The parts of Bind, for a caller that knows only some values and will not run the frame.
  absl::Status BindStep(StepIndex step);
  absl::Status BindShapes(StepIndex step);  // Of a step with a kernel, which is not prepared.
  absl::Status BindBranchOutputs(StepIndex step);  // Its active child must be bound.
  absl::Status BindPatterns(size_t segment);

  const MemoryPattern& pattern(size_t segment, Location location) const;
  // What the patterns of the first `segments` segments take.
  size_t ArenaBytes(Location location, size_t segments) const;
  std::span<const Tensor> tensors() const { return tensors_; }

  // Puts the host's patterns in the caller's memory, until the next call. Empty for the frame's
  // own.
  void LendArena(std::span<std::byte> arena);
  // Backs a bound segment's patterns with memory. `parent_scratch`, if given, is the host's arena.
  absl::Status ReserveArenas(size_t segment, std::byte* parent_scratch);
  std::byte* arena(Location location) const { return arenas_[location].base; }
  // The bytes that patterns may take without an allocation.
  size_t arena_capacity(Location location) const;

  // Between requests: frees all that memory() holds. The next binding is as tight as a new frame's.
  void FreeMemory();
  // The same, if the arenas have been far too large for many calls in a row.
  void FreeMemoryIfOversized();

  // Gives an address to a fetch of a bound segment, and to what a step of it writes.
  void PlaceFetch(size_t fetch, void* address) { tensors_[plan_.fetches[fetch]].data = address; }
  absl::Status Place(StepIndex step);
  void set_origins(const Origins& origins) { origins_ = origins; }
  const Origins& origins() const { return origins_; }

  // Whether a step has nothing to do, since all its outputs are empty.
  bool idle(StepIndex step) const { return steps_[step].idle; }
  bool HasWork(StepIndex step) const {
    return plan_.steps[step].kind != StepKind::kAlias && !idle(step);
  }
  ComputeContext ContextOf(StepIndex step) const;

  // A value as a dynamic step sees it: a plain tensor is only lent.
  OrtValue Lend(ValueIndex value) const;
  // Takes what a dynamic step made.
  absl::Status Adopt(ValueIndex index, OrtValue value);

  // Frees the owned values that `step` was the last to use.
  void Release(StepIndex step);
  // Ends a request: frees every owned value and lets go of the feeds.
  void ReleaseAll();

  // Makes the frame of one of a step's subgraphs its active child, and feeds it the values that
  // its graph captures. The frame is made when first asked for.
  absl::StatusOr<ExecutionFrame*> Enter(StepIndex step, size_t subgraph);
  // Null if the step has entered none.
  const ExecutionFrame* active_child(StepIndex step) const { return steps_[step].active_child; }
  // The branch that an If's condition selects.
  absl::StatusOr<size_t> ChosenBranch(StepIndex step) const;

  // One for each sliced step of the plan, in order. They must suit the feeds.
  void SetSliceSizes(std::span<const SliceSize> sizes);
  SlicedRegion& region(StepIndex step) const { return *steps_[step].region; }
  // For the frame of a slice: it has `per_slice` of its parent's `blocks`.
  void set_share(const SliceSize& share) { share_ = share; }

  // How the last request that was bound here came to be sliced.
  struct SliceMemo {
    using Key = std::tuple<int64_t, size_t, size_t, bool>;

    std::optional<Slicer> slicer;
    std::optional<Key> key;
    int level = 0;
    Slicing slicing;
  };
  SliceMemo& slice_memo();

  StreamSet& streams() { return streams_; }
  // These change whenever that step's parameters, or any step's, may have.
  int64_t binding_of(StepIndex step) const { return steps_[step].bound_at; }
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
    std::vector<ExecutionFrame*> children;
    ExecutionFrame* active_child = nullptr;
    std::unique_ptr<SlicedRegion> region;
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

  absl::Status InferShapes(const Step& step);
  absl::Status BindAlias(const Step& step);
  absl::Status BindKernel(StepIndex step);
  absl::Status Evaluate(StepIndex step);
  absl::Status BindBranch(StepIndex step);
  absl::Status BindRegion(StepIndex step);
  absl::Status PlaceValue(const Step& step, ValueIndex value);
  void UnbindPatterns();
  // Null if the frame has its own.
  SharedArena* shared_arena(Location location) const;
  size_t NeededArenaBytes() const;

  const SequentialExecutionPlan& plan_;
  const Runtime& runtime_;
  const ExecutionFrame* parent_;
  std::optional<RequestMemory> own_memory_;  // Before all that holds memory from it.
  RequestMemory& memory_;
  std::vector<Tensor> tensors_;
  std::vector<ValueState> values_;
  std::vector<StepState> steps_;
  std::vector<SegmentState> segments_;
  std::vector<ValueIndex> transient_;  // What ReleaseAll lets go of.
  std::vector<Dims> shapes_;           // Room for any step's output shapes.
  std::vector<std::unique_ptr<ExecutionFrame>> children_;
  PerLocation<Arena> arenas_;
  std::span<std::byte> lent_arena_;
  size_t shared_capacity_ = 0;  // When the frame last used that arena.
  int oversized_runs_ = 0;
  Origins origins_;
  std::vector<StepIndex> sliced_steps_;
  SliceSize share_;
  SliceMemo slice_memo_;
  StreamSet streams_;
  int64_t clock_ = 0;  // Ticks whenever a value changes in a way that binding cares about.
  int64_t bindings_ = 0;
};

}  // namespace tenon
