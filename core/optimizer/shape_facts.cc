#include "core/optimizer/shape_facts.h"

#include <algorithm>
#include <string_view>

#include "core/ops/node_reader.h"

namespace tenon {
namespace {

// Only the operators that are found around the fused patterns; of any other, nothing is known.
constexpr std::string_view kKeepShape[] = {"Cast",
                                           "Dropout",
                                           "Erf",
                                           "Gelu",
                                           "Identity",
                                           "Relu",
                                           "Sigmoid",
                                           "Softmax",
                                           "Sqrt",
                                           "Tanh",
                                           "LayerNormalization",
                                           "RMSNormalization",
                                           "DequantizeLinear",
                                           "DynamicQuantizeLinear",
                                           "QuantizeLinear",
                                           "tenon.Guard"};
constexpr std::string_view kBroadcast[] = {"Add", "Div", "Mul", "Pow", "Sub", "Sum", "Where"};

ShapeFacts Of(std::span<const int64_t> shape) {
  if (shape.empty()) return {};
  return {static_cast<int>(shape.size()), shape.back()};
}

ShapeFacts Broadcast(const Node& node, const std::vector<ShapeFacts>& facts) {
  ShapeFacts result;
  for (const ValueId id : node.inputs) {
    result.min_rank = std::max(result.min_rank, facts[id].min_rank);
    if (facts[id].last_dim.value_or(1) != 1) result.last_dim = facts[id].last_dim;
  }
  return result;
}

ShapeFacts Reshaped(const ConstantPtr& shape) {
  if (!shape || shape->size() > kMaxRank) return {};
  ShapeFacts result = Of(shape->Values<int64_t>().value_or(std::vector<int64_t>()));
  if (result.last_dim <= 0) result.last_dim.reset();
  return result;
}

// Of output 0.
ShapeFacts Derive(const Model& model, const Node& node, const std::vector<ShapeFacts>& facts) {
  const std::string_view op = node.op_type;
  const auto input = [&](int i) { return facts[node.inputs[i]]; };
  if (std::ranges::count(kKeepShape, op) > 0) return input(0);
  if (std::ranges::count(kBroadcast, op) > 0) return Broadcast(node, facts);
  if (op == "Reshape") return Reshaped(model.values[node.inputs[1]].constant);
  if (op == "Conv") return {input(1).min_rank};
  if (op == "Gemm") {
    return {2, NodeReader(node).Flag("transB", false) ? std::nullopt : input(1).last_dim};
  }
  if ((op == "MatMul" || op == "tenon.ScaledMatMul") && input(1).min_rank >= 2) {
    return {std::max(input(0).min_rank, input(1).min_rank - 1), input(1).last_dim};
  }
  if (const ConstantPtr& b =
          op == "tenon.FusedMatMul" ? model.values[node.inputs[1]].constant : nullptr;
      b && b->shape().size() == 2) {
    return {std::max(input(0).min_rank, 1),
            b->shape()[NodeReader(node).Flag("transB", false) ? 0 : 1]};
  }
  if (op == "Gather") {
    const int64_t axis = NodeReader(node).Int("axis", 0);
    if (axis >= 0 && axis < input(0).min_rank - 1) {
      return {std::min(input(0).min_rank - 1 + input(1).min_rank, kMaxRank), input(0).last_dim};
    }
  }
  return {};
}

void DeriveGraph(const Model& model, const Graph& graph, std::vector<ShapeFacts>& facts) {
  for (const Node& node : graph.nodes) {
    for (const Graph& subgraph : node.subgraphs) DeriveGraph(model, subgraph, facts);
    if (node.outputs.empty() || node.outputs[0] == kOmitted) continue;
    facts[node.outputs[0]] = Derive(model, node, facts);
  }
}

}  // namespace

std::vector<ShapeFacts> DeriveShapeFacts(const Model& model) {
  std::vector<ShapeFacts> facts(model.values.size());
  for (size_t id = 0; id < facts.size(); ++id) {
    if (const ConstantPtr& constant = model.values[id].constant) facts[id] = Of(constant->shape());
  }
  DeriveGraph(model, model.graph, facts);
  return facts;
}

}  // namespace tenon
