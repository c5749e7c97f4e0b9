#pragma once

#include <compare>
#include <vector>

#include "core/framework/execution_plan.h"
#include "tenon/ort_value.h"

namespace tenon {

// A node of a sliced region, which goes by its last.
struct SlicedNode {
  const LoadedNode* node = nullptr;
  const LoadedNode* last = nullptr;
  ByBlock by_block;

  auto operator<=>(const SlicedNode&) const = default;
};

// What a plan is compiled for.
struct Signature {
  struct Fetch {
    int output;  // A position in the graph's outputs.
    Memory memory;
    auto operator<=>(const Fetch&) const = default;
  };

  std::vector<Memory> feeds;  // One for each input of the graph.
  std::vector<Fetch> fetches;
  Variant variant;                 // The graph must have it.
  std::vector<int> cached;         // Carried inputs that are views of a cache.
  std::vector<SlicedNode> sliced;  // In order.

  auto operator<=>(const Signature&) const = default;
};

// Every output in order, and everything on the host.
Signature UsualSignature(const LoadedGraph& graph);

// A pure function of its arguments. `graph` is the model's own or one of its subgraphs, and the
// weights have been filled.
SequentialExecutionPlan CompilePlan(const LoadedModel& model, const LoadedGraph& graph,
                                    const Signature& signature, const PlanOptions& options);

}  // namespace tenon
