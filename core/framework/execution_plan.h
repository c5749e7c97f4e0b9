// Everything about a request that does not depend on shapes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/framework/loaded_model.h"
#include "core/framework/ort_value_name_idx_map.h"
#include "core/planner/problem.h"

namespace tenon {

// A value's place in a plan and in its frames. A graph's value has one for each side of the bus
// on which it is needed.
using ValueIndex = int32_t;
using StepIndex = int32_t;
inline constexpr int32_t kNone = -1;

inline constexpr int kMaxStreams = 8;

// Where a value's bytes come from.
enum class AllocKind {
  kFeed,
  kWeight,
  kBindTime,  // The frame keeps it from one binding to the next.
  kArena,     // An offset in its segment's memory pattern.
  kAlias,     // The bytes of `base`.
  kOwned,     // Allocated by its step and freed after its last use.
  kFetch,     // The caller's.
  kShape,     // It has none, since only its shape is read.
};

struct ValuePlan {
  ValueType type;
  Location location = Location::kHost;
  AllocKind kind = AllocKind::kArena;
  StepIndex producer = kNone;
  ValueIndex base = kNone;  // The value that owns its bytes: itself, unless it is an alias.
  bool strided = false;
  // The last step to touch these bytes, through any alias. None if they outlast the steps.
  StepIndex last_use = kNone;
  int32_t buffer = kNone;  // Its number in its ArenaPlan.
  // Inputs of its step that die there, in order. It takes the bytes of the first that turns out to
  // fit or, if it joins them, of all that do.
  std::vector<ValueIndex> may_overwrite;
  bool joins = false;
  // For a present that is a view of a cache: its past, whose type and strides it has.
  ValueIndex cache = kNone;
};

enum class StepKind {
  kCompute,
  kAlias,     // Gives its output an address, and computes nothing.
  kBindTime,  // Computed while binding; in no region.
  kShapes,    // Only its outputs' shapes are read, so it is bound and never run.
  kCopy,      // Has no node.
  kBranch,    // An If that is resolved while binding. Its scratch is the branch's arena.
  kDynamic,   // Its outputs' shapes are known only once it has run.
  kSliced,  // Runs a region in slices. Its node is the region's last, and its scratch their arenas.
};

struct SequentialExecutionPlan;

struct Step {
  StepKind kind = StepKind::kCompute;
  const LoadedNode* node = nullptr;
  bool on_device = false;
  int32_t segment = 0;

  // Its inputs, then its outputs, in the plan's table of arguments.
  int32_t first_argument = 0;
  int32_t input_count = 0;
  int32_t output_count = 0;
  ValueIndex scratch = kNone;
  std::vector<ValueIndex> releases;  // The owned values that it is the last to use.

  int32_t stream = 0;
  std::vector<int32_t> waits;  // Events to await before it starts.
  int32_t records = kNone;     // The event that says it is done.

  // One for each of the node's subgraphs, or that of one slice.
  std::vector<SequentialExecutionPlan> subplans;

  bool in_a_region() const { return kind != StepKind::kBindTime && kind != StepKind::kShapes; }
  std::string_view op_type() const {
    return node != nullptr ? std::string_view(node->op_type) : "Copy";
  }
};

// Steps that one provider runs without a pause. A region starts when the last has finished.
struct Region {
  int32_t number = 0;  // Within the plan.
  bool on_device = false;
  int32_t streams = 1;
  std::vector<StepIndex> steps;  // In the order in which they are issued.

  bool asynchronous() const { return on_device || streams > 1; }
};

// The buffers of one segment at one location.
struct ArenaPlan {
  std::vector<ValueIndex> values;
  planner::Conflicts conflicts;
  std::vector<ValueIndex> heirs;  // The values, fetches too, that may overwrite. In order of birth.
};

// Where a value of an ArenaPlan lies: in the arena, or in the fetch that it will become part of.
struct Placement {
  ValueIndex fetch = kNone;
  size_t offset = 0;
};

// Steps whose shapes are all known once the segments before have run, and are bound together.
// Nothing in an arena outlives its segment, so all segments use the same arenas.
struct Segment {
  StepIndex begin = 0;
  StepIndex end = 0;
  // Values from outside whose elements, and not only shapes, its binding depends on.
  std::vector<ValueIndex> watched;
  std::vector<int32_t> fetches;  // The positions of those that it writes.
  std::vector<Region> regions;
  PerLocation<ArenaPlan> arenas;
};

// A fetch that may be written over a feed, since one step carries that on and no other reads it.
struct CarriedFeed {
  int32_t fetch;
  int32_t input;
  int32_t beam_input;  // The feed that reorders it first, if any.
  int batch_axis;
  int length_axis;
  bool on_device;  // Where that step runs.
};

struct PlanOptions {
  bool reuse = true;    // Aliases, in-place steps and shared offsets.
  bool pattern = true;  // Without it, what would lie in an arena is owned.
  bool verify = false;  // Run the verifier on the plan and on every pattern.
  int host_streams = 1;
  int device_streams = 1;
};

// Immutable. The loaded model must outlive it.
struct SequentialExecutionPlan {
  PlanOptions options;
  std::vector<ValuePlan> values;
  OrtValueNameIdxMap names;
  std::vector<std::pair<ValueIndex, Tensor>> weights;
  std::vector<ValueIndex> feeds;    // One for each input of the graph; none if nothing reads it.
  std::vector<ValueIndex> fetches;  // In the signature's order.
  std::vector<CarriedFeed> carried;
  // For each value of a slice's plan: the value of the enclosing plan that it is a part of, if any.
  std::vector<ValueIndex> wholes;

  std::vector<Step> steps;  // In the order in which they are bound.
  std::vector<Segment> segments;
  bool has_cache = false;
  int32_t region_count = 0;
  std::vector<StepIndex> recorders;  // The step that records each event.

  // Every step's arguments, none where omitted, and how the step uses each input.
  std::vector<ValueIndex> arguments;
  std::vector<Use> uses;

  int32_t event_count() const { return static_cast<int32_t>(recorders.size()); }

  std::span<const ValueIndex> inputs(const Step& step) const {
    return std::span(arguments).subspan(step.first_argument, step.input_count);
  }
  std::span<const ValueIndex> outputs(const Step& step) const {
    return std::span(arguments).subspan(step.first_argument + step.input_count, step.output_count);
  }
  Use use(const Step& step, size_t input) const { return uses[step.first_argument + input]; }

  // The last inputs of a step, which one of its subgraphs captures.
  std::span<const ValueIndex> captures(const Step& step, size_t subgraph) const {
    const std::vector<LoadedGraph>& graphs = step.node->subgraphs;
    size_t end = step.input_count;
    for (size_t later = subgraph + 1; later < graphs.size(); ++later) {
      end -= graphs[later].capture_count;
    }
    return inputs(step).first(end).last(graphs[subgraph].capture_count);
  }

  // Calls `visit` with each output that is present, then with the scratch.
  template <typename Visit>
  void ForEachWritten(const Step& step, Visit&& visit) const {
    for (const ValueIndex value : outputs(step)) {
      if (value != kNone) visit(value);
    }
    if (step.scratch != kNone) visit(step.scratch);
  }

  // Calls `visit(position, value)` with each input of which more than the shape is read.
  template <typename Visit>
  void ForEachRead(const Step& step, Visit&& visit) const {
    for (int32_t i = 0; i < step.input_count; ++i) {
      const ValueIndex value = inputs(step)[i];
      if (value != kNone && use(step, i) != Use::kShape) visit(i, value);
    }
  }

  // Its node's name or, without one, that of its first output.
  std::string_view NameOf(const Step& step) const {
    if (step.node != nullptr && !step.node->name.empty()) return step.node->name;
    for (const ValueIndex value : outputs(step)) {
      if (value != kNone) return names.name(value);
    }
    return "";
  }

  std::string Describe(const Step& step) const {
    if (step.node != nullptr) return step.node->description;
    return absl::StrCat("the copy of \"", names.name(inputs(step)[0]), "\"");
  }
};

}  // namespace tenon
