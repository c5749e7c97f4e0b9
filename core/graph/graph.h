// A model in memory, free of protobuf.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/graph/constant.h"
#include "tenon/data_type.h"
#include "tenon/model_info.h"

namespace tenon {

// An index into Model::values. The numbering spans the whole model, so a subgraph captures an
// outer value simply by naming it.
using ValueId = int32_t;
inline constexpr ValueId kOmitted = -1;

// A graph input, a constant, or the output of exactly one node.
struct Value {
  std::string name;  // For messages; need not be unique.
  ValueType type;    // Known for inputs and constants; type inference fills in the rest.
  ConstantPtr constant;
};

using Attribute =
    std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                 std::vector<std::string>, ConstantPtr, ValueType>;

// A scalar, a vector or the tensor that it is. Null for a type.
ConstantPtr AsConstant(const Attribute& attribute);

struct Graph;

struct Node {
  std::string name;
  // Bare in the default domain, else qualified: "Add", "com.microsoft.Gelu", "tenon.FusedConv".
  std::string op_type;
  int opset = 0;  // The version that the model imports for this operator's domain.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::vector<Graph>
      subgraphs;  // If: then, else. Loop: body. Any other graph's attribute holds its place here.
};

struct Graph {
  std::vector<ValueId> inputs;
  // Any value in scope, even an input, a constant or a captured one; one may be listed twice.
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;                 // Each after those that make what it reads or captures.
  std::vector<DataType> declared_outputs;  // As the file has their elements.
};

// Another way to compute a model's outputs. Its nodes stand in the same graph, after the usual
// ones.
struct Variant {
  bool unguarded = false;      // Without the fusions that hold only for some shapes.
  bool last_position = false;  // The output "logits" has only the last position of each sequence.

  auto operator<=>(const Variant&) const = default;
};

// A fusion that was made or, if there is a refusal, one that nearly was.
struct FusionNote {
  std::string fusion;
  std::string node;
  std::string refusal;
};

struct Model {
  Graph graph;
  std::vector<Value> values;
  std::vector<ValueInfo> inputs;    // One for each of graph.inputs.
  std::vector<ValueInfo> outputs;   // One for each of graph.outputs, but for those of variants.
  std::map<Variant, int> variants;  // Where the outputs of each begin among graph.outputs.
  std::vector<FusionNote> fusions;
  // The initializers of those inputs that have one. A feed may override it, so it is no constant.
  std::map<ValueId, ConstantPtr> defaults;
  ModelMetadata metadata;
  // The same for two models only if they were read from the same, unchanged files. May be empty.
  std::string origin;

  ValueId AddValue(Value value);
};

// The values of enclosing graphs that `graph` reads at any depth, in ascending order. Constants
// belong to no graph, and are left out.
std::vector<ValueId> Captures(const Model& model, const Graph& graph);

// Everything that `node` reads: the inputs that are present, then what its subgraphs capture.
std::vector<ValueId> Reads(const Model& model, const Node& node);

// `node "layer.0/MatMul_1" (MatMul)`. A node without a name goes by its first output.
std::string Describe(const Model& model, const Node& node);

}  // namespace tenon
