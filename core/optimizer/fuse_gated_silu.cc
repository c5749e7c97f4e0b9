// gate * sigmoid(gate) * up.
#include <utility>

#include "core/optimizer/fusion.h"

namespace tenon {
namespace {

// The x for which `id` is x * sigmoid(x), or kOmitted.
ValueId UndoSilu(const Rewriter& rewriter, ValueId id) {
  const Node* product = rewriter.Maker(id, "Mul");
  for (const int i : {0, 1}) {
    const ValueId x = InputOf(rewriter.Maker(InputOf(product, i), "Sigmoid"), 0);
    if (x == InputOf(product, 1 - i)) return x;
  }
  return kOmitted;
}

// What `id` is a projection or a part of, whatever bias it has; or kOmitted.
ValueId SourceOf(const Rewriter& rewriter, ValueId id) {
  const Node* sum = rewriter.Maker(id, "Add");
  for (const int i : {0, 1}) {
    if (rewriter.ConstantOf(InputOf(sum, i)) != nullptr) id = sum->inputs[1 - i];
  }
  for (const std::string_view op_type :
       {"MatMul", "Gemm", "tenon.FusedMatMul", "com.microsoft.MatMulNBits", "Slice", "Split"}) {
    if (const Node* maker = rewriter.Maker(id, op_type)) return maker->inputs[0];
  }
  return kOmitted;
}

// A wrong guess would cost every request all its fusions.
bool LikelyOfOneShape(const Rewriter& rewriter, ValueId gate, ValueId up) {
  const ValueId source = SourceOf(rewriter, gate);
  return source != kOmitted && source == SourceOf(rewriter, up) &&
         rewriter.Facts(gate).last_dim == rewriter.Facts(up).last_dim;
}

}  // namespace

void RecognizeGatedSilu(Rewriter& rewriter, Node& node) {
  if (node.op_type != "Mul") return;
  for (const int i : {0, 1}) {
    const ValueId gate = UndoSilu(rewriter, node.inputs[i]);
    const ValueId up = node.inputs[1 - i];
    if (gate == kOmitted || rewriter.ConstantOf(up) != nullptr) continue;
    if (rewriter.ElementReads(node.inputs[i]) > 1) {
      return rewriter.Note("gated SiLU", "something else reads the SiLU");
    }
    if (!LikelyOfOneShape(rewriter, gate, up)) {
      return rewriter.Note("gated SiLU", "the two factors are not like projections of one value");
    }
    rewriter.Note("gated SiLU");
    Node fused = MakeNode("tenon.GatedSilu", {gate, up});
    fused.outputs = {rewriter.Retire(node)};
    return rewriter.Emit(std::move(fused));
  }
}

}  // namespace tenon
