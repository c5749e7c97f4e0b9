// Operators that have no kernel, and become others while types are inferred. They are then planned,
// folded and fused like the rest.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/ops/registry.h"

namespace tenon {

bool CanLower(const Node& node);
// The node's inputs must have types. The result may need lowering in turn.
absl::StatusOr<std::vector<Node>> Lower(Model& model, const Node& node);

// Casts around a node whose operator computes only in float, if its first input is of another type.
// Else empty.
std::vector<Node> WithCastsToFloat(Model& model, const Node& node, const OpTraits& traits);

// The nodes that stand for a Cast or a TfIdfVectorizer that involves strings. Else empty.
std::vector<Node> StringForm(Model& model, const Node& node);

// What a definition reads its node through.
class Call : public NodeReader {
 public:
  // Statements may name `inputs` inputs, of which the node may have fewer.
  Call(const Model& model, const Node& node, int inputs)
      : NodeReader(node), model_(model), node_(node), inputs_(inputs) {}

  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  ValueType type(int input) const {
    return has_input(input) ? model_.values[node_.inputs[input]].type : ValueType();
  }
  // As a Cast's `to` has it.
  int type_number(int input) const { return static_cast<int>(type(input).element); }
  // Null if the attribute is absent.
  const Graph* FindGraph(std::string_view name);
  ConstantPtr FindConstant(std::string_view name) const;

  // The name under which statements can read a constant.
  std::string Supply(ConstantPtr constant);
  const std::vector<ConstantPtr>& supplied() const { return supplied_; }

 private:
  const Model& model_;
  const Node& node_;
  int inputs_;
  std::vector<ConstantPtr> supplied_;
};

// Tenon's own definition of an operator, as statements for InlineText. Two things may stand in them
// besides: the attribute `inherit = 1`, which gives a node the call's attributes that it lacks, and
// `tenon.Call<graph = "NAME">`, which becomes the graph in the call's attribute of that name.
struct Definition {
  std::string_view op_type;
  Arity inputs;
  Arity outputs;
  std::string (*write)(Call& call);
};

// Each family's table, defined in the file of that name.
std::span<const Definition> ClassicalDefinitions();
std::span<const Definition> ControlDefinitions();
std::span<const Definition> QuantizedDefinitions();
std::span<const Definition> TensorDefinitions();
std::string DefineEinsum(Call& call);

// Statements that give `name` a constant.
std::string FloatConstant(std::string_view name, float value);
std::string FloatLike(std::string_view name, float value, std::string_view other);
std::string IntConstant(std::string_view name, int64_t value);
std::string IntsConstant(std::string_view name, const Dims& values);

// "x2, x3, x4"
std::string Names(std::string_view stem, int64_t begin, int64_t end);

}  // namespace tenon
