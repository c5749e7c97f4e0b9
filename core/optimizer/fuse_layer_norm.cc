// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) over the last axis, then a scale and a
// bias.
#include <algorithm>
#include <optional>

#include "core/ops/node_reader.h"
#include "core/optimizer/fusion.h"

namespace tenon {
namespace {

// Each of these undoes one step: it gives the x for which `id` is that function of x, or kOmitted.

ValueId UndoMean(const Rewriter& rewriter, ValueId id) {
  const Node* mean = rewriter.Maker(id, "ReduceMean");
  if (mean == nullptr) return kOmitted;
  NodeReader attributes(*mean);
  const ValueId axes = InputOf(mean, 1);
  const bool last_axis =
      axes == kOmitted ? attributes.Ints("axes") == Dims{-1} : rewriter.Scalar(axes, 1) == -1;
  return last_axis && attributes.Flag("keepdims", true) ? mean->inputs[0] : kOmitted;
}

ValueId UndoCentering(const Rewriter& rewriter, ValueId id) {
  const Node* difference = rewriter.Maker(id, "Sub");
  const ValueId x = InputOf(difference, 0);
  return UndoMean(rewriter, InputOf(difference, 1)) == x ? x : kOmitted;
}

ValueId UndoSquare(const Rewriter& rewriter, ValueId id, int min_rank) {
  const Node* power = rewriter.Maker(id, "Pow");
  if (rewriter.Scalar(InputOf(power, 1), min_rank) == 2) return InputOf(power, 0);
  const Node* product = rewriter.Maker(id, "Mul");
  return InputOf(product, 0) == InputOf(product, 1) ? InputOf(product, 0) : kOmitted;
}

// Epsilon, if `centered / deviation` is a normalization.
std::optional<double> MatchQuotient(const Rewriter& rewriter, ValueId centered, ValueId deviation) {
  const ValueId x = UndoCentering(rewriter, centered);
  if (x == kOmitted) return std::nullopt;
  const int min_rank = std::max(rewriter.Facts(x).min_rank, 1);  // It has a last axis.
  const Node* sum = rewriter.Maker(InputOf(rewriter.Maker(deviation, "Sqrt"), 0), "Add");
  for (const int i : {0, 1}) {
    const ValueId squared = UndoSquare(rewriter, UndoMean(rewriter, InputOf(sum, i)), min_rank);
    if (UndoCentering(rewriter, squared) == x)
      return rewriter.Scalar(InputOf(sum, 1 - i), min_rank);
  }
  return std::nullopt;
}

ValueId UndoReciprocal(const Rewriter& rewriter, ValueId id) {
  const Node* quotient = rewriter.Maker(id, "Div");
  if (rewriter.Scalar(InputOf(quotient, 0), 1) == 1) return InputOf(quotient, 1);
  return InputOf(rewriter.Maker(id, "Reciprocal"), 0);
}

}  // namespace

void RecognizeLayerNorm(Rewriter& rewriter, Node& node) {
  const auto replace = [&](ValueId centered, ValueId deviation) {
    const std::optional<double> epsilon = MatchQuotient(rewriter, centered, deviation);
    if (!epsilon) return false;
    // The real scale may follow, but ExtendLayerNorm has to prove that it fits.
    const ValueId one = rewriter.AddConstant(node, "scale", Constant::Of<float>({}, {1}));
    node.op_type = "LayerNormalization";
    node.inputs = {UndoCentering(rewriter, centered), one};
    node.attributes = {{"epsilon", static_cast<float>(*epsilon)}};
    return true;
  };
  if (node.op_type == "Div") replace(node.inputs[0], node.inputs[1]);
  if (node.op_type == "Mul") {
    for (const int i : {0, 1}) {
      if (replace(node.inputs[i], UndoReciprocal(rewriter, node.inputs[1 - i]))) return;
    }
  }
}

// Mul and Add broadcast both ways: a row of one element times a scale of many is a longer row,
// which LayerNormalization refuses. So they are absorbed only where the length of a row is certain.
void ExtendLayerNorm(Rewriter& rewriter, Node& node) {
  if (node.op_type != "LayerNormalization" || InputOf(&node, 2) != kOmitted) return;
  if (rewriter.Scalar(node.inputs[1], 0) == 1) {
    node.inputs[1] = rewriter.AbsorbAlongLastAxis(node, "Mul").value_or(node.inputs[1]);
  }
  if (const std::optional<ValueId> bias = rewriter.AbsorbAlongLastAxis(node, "Add")) {
    node.inputs = {node.inputs[0], node.inputs[1], *bias};
  }
}

}  // namespace tenon
