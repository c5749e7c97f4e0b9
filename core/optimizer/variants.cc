#include "core/optimizer/variants.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "core/optimizer/liveness.h"

namespace tenon {
namespace {

// Copies nodes of `from` for `to`, with new values for all that they make.
class Cloner {
 public:
  Cloner(const Model& from, Model& to) : from_(from), to_(to) {}

  void Substitute(ValueId original, ValueId other) { clones_[original] = other; }

  ValueId Use(ValueId id) {
    if (const auto found = clones_.find(id); found != clones_.end()) return found->second;
    if (id != kOmitted) to_.values[id].constant = from_.values[id].constant;
    return id;
  }

  Node Clone(Node node) {
    for (ValueId& id : node.inputs) id = Use(id);
    for (Graph& graph : node.subgraphs) {
      for (ValueId& id : graph.inputs) id = Define(id);
      for (Node& inner : graph.nodes) inner = Clone(std::move(inner));
      for (ValueId& id : graph.outputs) id = Use(id);
    }
    for (ValueId& id : node.outputs) id = Define(id);
    return node;
  }

 private:
  ValueId Define(ValueId id) {
    return id == kOmitted ? id : clones_[id] = to_.AddValue(from_.values[id]);
  }

  const Model& from_;
  Model& to_;
  std::unordered_map<ValueId, ValueId> clones_;
};

// Whether each position of the result comes from the same position of input 0 alone.
bool KeepsPositionsApart(const Model& model, const Node& node) {
  constexpr auto kProducts =
      std::to_array<std::string_view>({"MatMul", "tenon.FusedMatMul", "com.microsoft.MatMulNBits"});
  constexpr auto kElementwise =
      std::to_array<std::string_view>({"Add", "Cast", "Div", "Identity", "Mul", "Sub", "Tanh"});
  const auto others_are_weights = [&](int most_rank) {
    return std::ranges::all_of(node.inputs | std::views::drop(1), [&](ValueId id) {
      if (id == kOmitted) return true;
      const ConstantPtr& constant = model.values[id].constant;
      return constant && constant->shape().size() <= most_rank;
    });
  };
  if (std::ranges::count(kElementwise, node.op_type) > 0) return others_are_weights(1);
  return std::ranges::count(kProducts, node.op_type) > 0 &&
         others_are_weights(node.op_type == kProducts.back() ? 3 : 2);
}

ValueId AddList(Model& model, const std::string& name, int64_t element) {
  return model.AddValue({name, {DataType::kInt64}, Constant::Of<int64_t>({1}, {element})});
}

// Gives `outputs` again, with the one at `logits` cut to its last position as early as can be. The
// new nodes are added to `graph`.
std::vector<ValueId> CutToLastPosition(Model& model, Graph& graph, std::vector<ValueId> outputs,
                                       size_t logits) {
  std::vector<Node> tail;
  ValueId start = outputs[logits];
  const Node* maker = nullptr;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::count(node.outputs, start) == 0) continue;
    maker = &node;
    if (!KeepsPositionsApart(model, node)) break;
    tail.push_back(node);
    start = node.inputs[0];
  }

  Cloner cloner(model, model);
  if (tail.empty() && maker != nullptr && maker->op_type == "If") {
    const size_t position = std::ranges::find(maker->outputs, start) - maker->outputs.begin();
    Node choice = cloner.Clone(*maker);
    for (Graph& branch : choice.subgraphs) {
      branch.outputs = CutToLastPosition(model, branch, branch.outputs, position);
    }
    graph.nodes.push_back(std::move(choice));
    for (ValueId& id : outputs) id = cloner.Use(id);
    return outputs;
  }

  const std::string name = absl::StrCat("last position of ", model.values[start].name);
  const ValueId last = model.AddValue({name, model.values[start].type});
  graph.nodes.push_back({.op_type = "Slice",
                         .opset = 13,
                         .inputs = {start, AddList(model, name, -1),
                                    AddList(model, name, INT64_MAX), AddList(model, name, -2)},
                         .outputs = {last}});
  cloner.Substitute(start, last);
  for (Node& node : std::views::reverse(tail)) graph.nodes.push_back(cloner.Clone(std::move(node)));
  outputs[logits] = cloner.Use(outputs[logits]);
  return outputs;
}

void AddOutputs(Model& model, const Variant& variant, std::span<const ValueId> outputs) {
  std::vector<ValueId>& all = model.graph.outputs;
  model.variants[variant] = static_cast<int>(all.size());
  all.insert(all.end(), outputs.begin(), outputs.end());
}

}  // namespace

void AddVariants(Model& model, const Model* unguarded) {
  const auto logits = std::ranges::find_if(model.outputs, [](const ValueInfo& output) {
    return output.name == "logits" && output.type.is_tensor() &&
           (!output.shape || output.shape->size() == 3);
  });
  const auto add_last_position = [&](bool without_guards, const std::vector<ValueId>& outputs) {
    if (logits == model.outputs.end()) return;
    AddOutputs(model, {.unguarded = without_guards, .last_position = true},
               CutToLastPosition(model, model.graph, outputs, logits - model.outputs.begin()));
  };
  add_last_position(false, std::vector(model.graph.outputs));
  if (unguarded == nullptr) return;

  Cloner cloner(*unguarded, model);
  for (const Node& node : unguarded->graph.nodes) model.graph.nodes.push_back(cloner.Clone(node));
  std::vector<ValueId> outputs = unguarded->graph.outputs;
  for (ValueId& id : outputs) id = cloner.Use(id);
  AddOutputs(model, {.unguarded = true}, outputs);
  add_last_position(true, outputs);
}

Model WithoutVariants(Model model) {
  std::vector<ValueId>& outputs = model.graph.outputs;
  if (const auto found = model.variants.find({.unguarded = true}); found != model.variants.end()) {
    outputs.erase(outputs.begin(), outputs.begin() + found->second);
  }
  model.variants.clear();
  outputs.resize(model.outputs.size());
  RemoveDeadCode(model);
  return model;
}

}  // namespace tenon
