// MatMul by a constant matrix, then a constant bias, an activation or both.
#include <string>

#include "core/ops/node_reader.h"
#include "core/optimizer/fusion.h"

namespace tenon {
namespace {

// The attribute that stands for the sole reader of `node`; empty if that is no activation.
std::string ActivationAfter(const Rewriter& rewriter, const Node& node) {
  if (rewriter.SoleReader(node, "Relu") != nullptr) return "Relu";
  const Node* gelu = rewriter.SoleReader(node, "Gelu");
  if (gelu == nullptr) return "";
  return NodeReader(*gelu).String("approximate", "none") == "tanh" ? "GeluTanh" : "Gelu";
}

}  // namespace

void ExtendMatMul(Rewriter& rewriter, Node& node) {
  if (node.op_type != "MatMul") return;
  const ConstantPtr weights = rewriter.Floats(node.inputs[1]);
  if (!weights || weights->shape().size() != 2) return;

  const std::optional<ValueId> bias = rewriter.AbsorbAlongLastAxis(node, "Add");
  const std::string activation = ActivationAfter(rewriter, node);
  if (!bias && activation.empty()) return;
  if (bias) node.inputs.push_back(*bias);
  if (!activation.empty()) rewriter.Absorb(node);
  node.op_type = "tenon.FusedMatMul";
  node.opset = kTenonOpset;
  node.attributes = {{"activation", activation}};
}

}  // namespace tenon
