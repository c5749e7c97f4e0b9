// MatMul by a constant matrix or its transpose, then a constant bias, an activation or both.
#include <string>
#include <unordered_map>
#include <vector>

#include "core/ops/node_reader.h"
#include "core/optimizer/fusion.h"

namespace tenon {
namespace {

// `sources` leads from the transpose of a float matrix to that constant. The Transpose may be in
// any enclosing graph.
void ReadThroughTransposes(Model& model, Graph& graph,
                           std::unordered_map<ValueId, ValueId>& sources) {
  for (Node& node : graph.nodes) {
    for (Graph& subgraph : node.subgraphs) ReadThroughTransposes(model, subgraph, sources);
    if (node.op_type == "Transpose") {
      const ConstantPtr& matrix = model.values[node.inputs[0]].constant;
      const auto perm = node.attributes.find("perm");
      if (matrix && matrix->type() == DataType::kFloat32 && matrix->shape().size() == 2 &&
          (perm == node.attributes.end() ||
           perm->second == Attribute(std::vector<int64_t>{1, 0}))) {
        sources[node.outputs[0]] = node.inputs[0];
      }
    } else if (node.op_type == "MatMul" && sources.contains(node.inputs[1])) {
      model.fusions.push_back({"MatMul with transposed weights", node.name});
      node.inputs[1] = sources[node.inputs[1]];
      node.op_type = "tenon.FusedMatMul";
      node.opset = kTenonOpset;
      node.attributes = {{"transB", int64_t{1}}};
    }
  }
}

}  // namespace

std::string ActivationAfter(const Rewriter& rewriter, const Node& node) {
  if (rewriter.SoleReader(node, "Relu") != nullptr) return "Relu";
  const Node* gelu = rewriter.SoleReader(node, "Gelu");
  if (gelu == nullptr) return "";
  return NodeReader(*gelu).String("approximate", "none") == "tanh" ? "GeluTanh" : "Gelu";
}

void AbsorbTransposedWeights(Model& model) {
  std::unordered_map<ValueId, ValueId> sources;
  ReadThroughTransposes(model, model.graph, sources);
}

void ExtendMatMul(Rewriter& rewriter, Node& node) {
  if (node.op_type != "MatMul" && node.op_type != "tenon.FusedMatMul") return;
  if (node.inputs.size() > 2 || node.attributes.contains("activation")) return;
  const ConstantPtr weights = rewriter.Floats(node.inputs[1]);
  if (!weights || weights->shape().size() != 2) return;

  const std::optional<ValueId> bias = rewriter.AbsorbAlongLastAxis(node, "Add");
  const std::string activation = ActivationAfter(rewriter, node);
  if (!bias && activation.empty()) return;
  rewriter.Note(activation.empty() ? "MatMul with bias" : "MatMul with activation");
  if (bias) node.inputs.push_back(*bias);
  if (!activation.empty()) rewriter.Absorb(node);
  node.op_type = "tenon.FusedMatMul";
  node.opset = kTenonOpset;
  node.attributes["activation"] = activation;
}

}  // namespace tenon
