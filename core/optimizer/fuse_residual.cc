// stream + f(stream), added by the MatMul or the Conv that ends f, or else by the norm that
// follows.
//
// All need terms of one shape. A wrong guess would cost every request all its fusions, so a sum
// counts as residual only if it looks like a transformer's or a ResNet's.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "core/ops/node_reader.h"
#include "core/optimizer/fusion.h"

namespace tenon {
namespace {

// The norm that reads `id`, perhaps through a guard of its row length.
const Node* NormAfter(const Rewriter& rewriter, ValueId id) {
  for (const Node* reader : rewriter.Readers(id)) {
    if (IsRowNorm(reader)) return reader;
    if (reader->op_type != "tenon.Guard" || reader->inputs.size() > 1 ||
        rewriter.ElementReads(reader->outputs[0]) > 1) {
      continue;
    }
    for (const Node* next : rewriter.Readers(reader->outputs[0])) {
      if (IsRowNorm(next)) return next;
    }
  }
  return nullptr;
}

bool IsNorm(const Node* node) {
  return node != nullptr && (absl::EndsWith(node->op_type, "LayerNormalization") ||
                             node->op_type == "RMSNormalization");
}

// Whether `branch` comes from `stream` by nodes that reduce no axis, and from or through a norm.
bool Descends(const Rewriter& rewriter, ValueId branch, ValueId stream, bool normalized,
              int& budget) {
  const Node* node = rewriter.Maker(branch);
  normalized |= IsNorm(node);
  if (branch == stream) return normalized;
  if (node == nullptr || --budget < 0) return false;
  const std::string& op = node->op_type;
  if (op.starts_with("Reduce") || op.starts_with("Gather") || op.ends_with("Pool")) return false;
  // A norm that has taken in a sum makes the stream as its fourth output.
  if (std::ranges::count(node->outputs, stream) > 0) {
    return normalized;
  }
  return Descends(rewriter, InputOf(node, 0), stream, normalized, budget) ||
         ((op == "Add" || op == "Mul") &&
          Descends(rewriter, node->inputs[1], stream, normalized, budget));
}

bool AddInProduct(Rewriter& rewriter, const Node& sum, ValueId branch, ValueId stream) {
  const Node* product = rewriter.Maker(branch);
  if (product == nullptr || rewriter.ElementReads(branch) > 1 || InputOf(product, 3) != kOmitted ||
      (product->op_type != "MatMul" && product->op_type != "tenon.FusedMatMul")) {
    return false;
  }
  const ConstantPtr weights = rewriter.Floats(product->inputs[1]);
  if (!weights || weights->shape().size() != 2) return false;
  rewriter.Note("MatMul with residual");
  Node fused = MakeNode("tenon.FusedMatMul",
                        {product->inputs[0], product->inputs[1], InputOf(product, 2), stream},
                        product->attributes);
  fused.name = product->name;
  fused.outputs = {rewriter.Retire(sum)};
  rewriter.Emit(std::move(fused));
  return true;
}

void AddInNorm(Rewriter& rewriter, const Node& sum, ValueId branch, ValueId stream) {
  const Node* norm = NormAfter(rewriter, sum.outputs[0]);
  const std::optional<int64_t> length =
      norm != nullptr ? RowLengthOf(rewriter, *norm) : std::nullopt;
  if (!length) return;
  rewriter.Note("norm with residual");
  const std::string rows = absl::StrCat("...,", *length);
  const bool centers = norm->op_type == "LayerNormalization";
  Node fused =
      MakeNode(centers ? "com.microsoft.SkipLayerNormalization"
                       : "com.microsoft.SkipSimplifiedLayerNormalization",
               {rewriter.Guard("residual", {{branch, rows}, {stream, rows}}, /*dense=*/true),
                stream, norm->inputs[1], InputOf(norm, 2)},
               {{"epsilon", NodeReader(*norm).Float("epsilon", 1e-5F)}});
  fused.name = norm->name;
  const bool sum_is_read = rewriter.ElementReads(sum.outputs[0]) > 1;
  fused.outputs = {rewriter.Retire(*norm)};
  if (sum_is_read)
    fused.outputs.insert(fused.outputs.end(), {kOmitted, kOmitted, rewriter.Retire(sum)});
  rewriter.Emit(std::move(fused));
}

// The other term must be a whole feature map too: no embedding, and nothing pooled.
bool IsFeatureMap(const Rewriter& rewriter, ValueId id, int depth = 4) {
  const Node* node = rewriter.Maker(id);
  if (node == nullptr) return false;
  const std::string& op = node->op_type;
  if (op != "Conv" && op != "tenon.FusedConv" && op != "Relu" && op != "Add")
    return op == "MaxPool";
  return depth == 0 || rewriter.Maker(node->inputs[0]) == nullptr ||
         IsFeatureMap(rewriter, node->inputs[0], depth - 1);
}

bool AddInConv(Rewriter& rewriter, const Node& sum, ValueId branch, ValueId stream) {
  const Node* conv = rewriter.PrivateMaker(branch, "Conv");
  if (conv == nullptr || rewriter.TypeOf(branch) != DataType::kFloat32 ||
      NodeReader(*conv).Int("group", 1) != 1 || !IsFeatureMap(rewriter, branch) ||
      !IsFeatureMap(rewriter, stream)) {
    return false;
  }
  rewriter.Note("Conv with residual");
  Node fused =
      MakeNode("tenon.FusedConv", {conv->inputs[0], conv->inputs[1], InputOf(conv, 2), stream},
               conv->attributes);
  const Node* relu = rewriter.SoleReader(sum, "Relu");
  if (relu != nullptr) fused.attributes["activation"] = std::string("Relu");
  fused.name = conv->name;
  fused.outputs = {rewriter.Retire(relu != nullptr ? *relu : sum)};
  rewriter.Emit(std::move(fused));
  return true;
}

}  // namespace

void AbsorbResidual(Rewriter& rewriter, Node& node) {
  if (node.op_type != "Add") return;
  for (const int i : {0, 1}) {
    const ValueId branch = node.inputs[i];
    const ValueId stream = node.inputs[1 - i];
    if (AddInConv(rewriter, node, branch, stream)) return;
    int budget = 64;
    if (branch == stream || rewriter.ConstantOf(stream) != nullptr ||
        !Descends(rewriter, branch, stream, /*normalized=*/false, budget)) {
      continue;
    }
    const std::optional<int64_t> width = rewriter.Facts(branch).last_dim;
    if (width && rewriter.Facts(stream).last_dim.value_or(*width) != width) return;
    if (!AddInProduct(rewriter, node, branch, stream)) AddInNorm(rewriter, node, branch, stream);
    return;
  }
}

}  // namespace tenon
