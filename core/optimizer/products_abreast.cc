#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "core/ops/quantized.h"
#include "core/optimizer/cpu_arrangement.h"
#include "core/optimizer/rewriter.h"

namespace tenon {
namespace {

constexpr std::string_view kProduct = "com.microsoft.MatMulNBits";
// Every product looks at all the readers of its input.
constexpr int64_t kMostReads = 64;

Attributes AllButWidth(const Node& product) {
  Attributes attributes = product.attributes;
  attributes.erase("N");
  return attributes;
}

bool HasOnlyWeights(const Rewriter& rewriter, const Node& product) {
  return std::ranges::all_of(product.inputs | std::views::drop(1), [&](ValueId id) {
    return id == kOmitted || rewriter.ConstantOf(id) != nullptr;
  });
}

// A result that the graph hands out would be computed for requests that do not ask for it.
bool CanJoin(const Rewriter& rewriter, const Node& node) {
  return node.op_type == kProduct && HasOnlyWeights(rewriter, node) &&
         rewriter.OutputCount(node.outputs[0]) == 0;
}

void JoinSiblings(Rewriter& rewriter, Node& first) {
  if (!CanJoin(rewriter, first) || rewriter.ElementReads(first.inputs[0]) > kMostReads) return;
  std::vector<const Node*> products = rewriter.Readers(first.inputs[0]);
  std::erase_if(products, [&](const Node* other) {
    return other < &first || !CanJoin(rewriter, *other) ||
           AllButWidth(*other) != AllButWidth(first);
  });
  if (products.size() < 2) return;
  products.resize(std::min<size_t>(products.size(), MatMulNBitsOp::kMostMatrices));

  Node joint = MakeNode("tenon.MatMulNBitsAbreast", {first.inputs[0]}, first.attributes);
  std::vector<int64_t> widths;
  for (const Node* product : products) {
    for (int input = MatMulNBitsOp::kB; input <= MatMulNBitsOp::kBias; ++input) {
      joint.inputs.push_back(InputOf(product, input));
    }
    widths.push_back(NodeReader(*product).Int("N", 0));
    joint.outputs.push_back(rewriter.Retire(*product));
  }
  joint.attributes["N"] = std::move(widths);
  rewriter.Emit(std::move(joint));
}

}  // namespace

void PutProductsAbreast(Model& model) {
  if (!HasNode(model.graph, {kProduct})) return;
  Rewriter::Visit(model, JoinSiblings, Rewriter::Types::kNarrowToo);
}

}  // namespace tenon
