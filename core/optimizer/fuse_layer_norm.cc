// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) over the last axis, then a scale and a
// bias. RMS normalization is the same without the centering.
#include <algorithm>
#include <optional>
#include <utility>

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

ValueId UndoCast(const Rewriter& rewriter, ValueId id) {
  const Node* cast = rewriter.Maker(id, "Cast");
  return cast != nullptr ? cast->inputs[0] : id;
}

// Epsilon, if `variance` is that plus the mean square of a value from which `undo` leads to `x`.
std::optional<double> MatchVariance(const Rewriter& rewriter, ValueId variance, ValueId x,
                                    ValueId (*undo)(const Rewriter&, ValueId)) {
  if (x == kOmitted) return std::nullopt;
  const int min_rank = std::max(rewriter.Facts(x).min_rank, 1);  // It has a last axis.
  const Node* sum = rewriter.Maker(variance, "Add");
  for (const int i : {0, 1}) {
    const ValueId squared = UndoSquare(rewriter, UndoMean(rewriter, InputOf(sum, i)), min_rank);
    if (undo(rewriter, squared) == x) return rewriter.Scalar(InputOf(sum, 1 - i), min_rank);
  }
  return std::nullopt;
}

ValueId UndoReciprocal(const Rewriter& rewriter, ValueId id) {
  const Node* quotient = rewriter.Maker(id, "Div");
  if (rewriter.Scalar(InputOf(quotient, 0), 1) == 1) return InputOf(quotient, 1);
  return InputOf(rewriter.Maker(id, "Reciprocal"), 0);
}

// dividend / sqrt(variance).
struct Quotient {
  ValueId dividend = kOmitted;
  ValueId variance = kOmitted;
};

Quotient MatchQuotient(const Rewriter& rewriter, const Node& node) {
  const auto undo_root = [&](ValueId id) { return InputOf(rewriter.Maker(id, "Sqrt"), 0); };
  if (node.op_type == "Div") return {node.inputs[0], undo_root(node.inputs[1])};
  if (node.op_type != "Mul") return {};
  for (const int i : {0, 1}) {
    const Node* power = rewriter.Maker(node.inputs[1 - i], "Pow");
    const ValueId variance = rewriter.Scalar(InputOf(power, 1), 1) == -0.5
                                 ? power->inputs[0]
                                 : undo_root(UndoReciprocal(rewriter, node.inputs[1 - i]));
    if (variance != kOmitted) return {node.inputs[i], variance};
  }
  return {};
}

// The norm that makes `id` for one reader, and has no scale or bias yet if it must be `bare`.
const Node* NormBefore(const Rewriter& rewriter, ValueId id, bool bare) {
  const Node* norm = rewriter.Maker(id);
  if (!IsRowNorm(norm) || rewriter.ElementReads(id) > 1 || InputOf(norm, 2) != kOmitted) {
    return nullptr;
  }
  return !bare || rewriter.Scalar(norm->inputs[1], 0) == 1 ? norm : nullptr;
}

// Has a norm like `norm`, of other inputs, make the result of `node`.
void ReplaceByNorm(Rewriter& rewriter, const Node& node, Node norm, std::vector<ValueId> inputs) {
  norm.inputs = std::move(inputs);
  norm.outputs = {rewriter.Retire(node)};
  rewriter.Emit(std::move(norm));
}

}  // namespace

bool IsRowNorm(const Node* node) {
  return node != nullptr &&
         (node->op_type == "LayerNormalization" || node->op_type == "RMSNormalization") &&
         node->outputs.size() == 1 && NodeReader(*node).Int("axis", -1) == -1;
}

std::optional<int64_t> RowLengthOf(const Rewriter& rewriter, const Node& norm) {
  const Constant* scale = rewriter.ConstantOf(norm.inputs[1]);
  if (scale == nullptr || scale->shape().size() != 1 || scale->size() < 2) return std::nullopt;
  for (const ValueId id : std::span(norm.inputs).subspan(1)) {
    if (id == kOmitted) continue;
    const Constant* parameter = rewriter.ConstantOf(id);
    if (parameter == nullptr || parameter->shape() != scale->shape() ||
        parameter->type() != rewriter.TypeOf(norm.inputs[0])) {
      return std::nullopt;
    }
  }
  return scale->size();
}

void RecognizeLayerNorm(Rewriter& rewriter, Node& node) {
  const auto [centered, variance] = MatchQuotient(rewriter, node);
  const ValueId x = UndoCentering(rewriter, centered);
  const std::optional<double> epsilon = MatchVariance(rewriter, variance, x, UndoCentering);
  if (!epsilon) return;
  rewriter.Note("layer norm");
  // The real scale may follow, but it has yet to be proved to fit.
  node.op_type = "LayerNormalization";
  node.inputs = {x, rewriter.AddScalar(rewriter.TypeOf(x), 1)};
  node.attributes = {{"epsilon", static_cast<float>(*epsilon)}};
}

void RecognizeRmsNorm(Rewriter& rewriter, Node& node) {
  const auto [x, variance] = MatchQuotient(rewriter, node);
  // Some models widen x once for the variance, and once more for the quotient.
  const auto epsilon = MatchVariance(rewriter, variance, UndoCast(rewriter, x), UndoCast);
  if (!epsilon) return;
  rewriter.Note("RMS norm");
  ReplaceByNorm(rewriter, node,
                MakeNode("RMSNormalization", {}, {{"epsilon", static_cast<float>(*epsilon)}}),
                {x, rewriter.AddScalar(rewriter.TypeOf(x), 1)});
}

// The kernels compute in float whatever they are given.
void AbsorbCastsAroundNorm(Rewriter& rewriter, Node& node) {
  if (node.op_type != "Cast") return;
  const Node* norm = NormBefore(rewriter, node.inputs[0], /*bare=*/true);
  if (norm == nullptr || rewriter.TypeOf(node.inputs[0]) != DataType::kFloat32) return;
  const ValueId x = UndoCast(rewriter, norm->inputs[0]);
  const DataType type = rewriter.TypeOf(node.outputs[0]);
  if (rewriter.TypeOf(x) != type) return;
  ReplaceByNorm(rewriter, node, *norm, {x, rewriter.AddScalar(type, 1)});
}

void AbsorbNormParameter(Rewriter& rewriter, Node& node) {
  const bool scales = node.op_type == "Mul";
  if (!scales && node.op_type != "Add") return;
  for (const int i : {0, 1}) {
    const Node* norm = NormBefore(rewriter, node.inputs[i], /*bare=*/scales);
    const ValueId parameter = node.inputs[1 - i];
    const Constant* vector = rewriter.ConstantOf(parameter);
    if (norm == nullptr || vector == nullptr || vector->shape().size() != 1 || vector->size() < 2 ||
        (!scales && norm->op_type != "LayerNormalization")) {
      continue;
    }
    ValueId x = norm->inputs[0];
    if (rewriter.TypeOf(x) != vector->type()) continue;
    const std::optional<int64_t> length =
        scales ? rewriter.Facts(x).last_dim : RowLengthOf(rewriter, *norm);
    if (length && length != vector->size()) continue;
    if (!length) {
      x = rewriter.Guard("row length", {{x, absl::StrCat("*,", vector->size())}}, /*dense=*/true);
    }
    ReplaceByNorm(rewriter, node, *norm,
                  scales ? std::vector{x, parameter} : std::vector{x, norm->inputs[1], parameter});
    return;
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
