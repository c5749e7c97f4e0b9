// A model with its kernels made. Once its weights are filled, it needs the file no longer.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/framework/provider.h"
#include "core/framework/weight_store.h"
#include "core/graph/graph.h"
#include "core/ops/op_set.h"

namespace tenon {

// What a node needs of one input.
enum class Use {
  kDense,    // Its elements, when the node runs.
  kStrided,  // The same, under any strides.
  kValue,    // Its elements, on the host, as early as binding.
  kShape,    // Only its shape.
};

struct LoadedValue {
  std::string name;
  ValueType type;
  std::optional<Dims> weight_shape;   // Set for a weight.
  PerLocation<const Weight*> weight;  // Null where no node reads it unpacked.
};

enum class NodeKind {
  kTensors,   // An Op and a Kernel.
  kBindTime,  // The same, evaluated while binding.
  kValues,    // An Op and a ValueKernel.
  kIf,
  kLoop,
};

struct LoadedGraph;

struct LoadedNode {
  std::string name;
  std::string op_type;
  std::string description;
  NodeKind kind = NodeKind::kTensors;
  bool on_device = false;
  std::string fallback_reason;  // Why the session's device, if it has one, declined the node.
  std::vector<ValueId> inputs;  // The node's own, then each subgraph's captures.
  std::vector<Use> uses;        // One for each input.
  std::vector<ValueId> outputs;
  std::unique_ptr<Op> op;
  std::unique_ptr<Kernel> kernel;
  std::vector<LoadedGraph> subgraphs;
};

struct LoadedGraph {
  std::vector<ValueId> inputs;  // The graph's own, then its captures.
  int capture_count = 0;
  std::vector<ValueId> outputs;
  std::map<Variant, std::vector<ValueId>> variants;  // Other values for the same outputs.
  std::vector<LoadedNode> nodes;
};

struct LoadedModel {
  WeightStore weights;
  std::vector<LoadedValue> values;
  LoadedGraph graph;
  std::map<ValueId, const Weight*> defaults;  // Of the inputs that have an initializer.
  std::vector<FusionNote> fusions;
  std::vector<ConstantPtr> strings;  // What the elements of string weights point into.
};

// Gives each node to `device`, which may be null, or else to `host`, and logs the reason for each
// fallback. Types must have been inferred. It reads no weight: `model` must outlive the filling
// of the store, and the providers must outlive the result.
absl::StatusOr<LoadedModel> LoadModel(const Model& model, const OpSet& ops, const Provider& host,
                                      const DeviceProvider* device, bool tables_on_disk = false);

}  // namespace tenon
