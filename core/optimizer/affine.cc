#include "core/optimizer/affine.h"

#include <algorithm>
#include <cmath>

#include "core/ops/node_reader.h"

namespace tenon {

std::optional<std::vector<float>> VectorOf(const Rewriter& rewriter, ValueId id, int64_t channels) {
  const ConstantPtr constant = rewriter.Floats(id);
  if (!constant || constant->shape() != Dims{channels}) return std::nullopt;
  return rewriter.PerChannel(id, 1, -1, channels);
}

std::optional<Affine> Affine::OfBatchNorm(const Rewriter& rewriter, const Node& node,
                                          int64_t channels) {
  NodeReader attributes(node);
  const auto parameter = [&](int i) { return VectorOf(rewriter, node.inputs[i], channels); };
  const auto gamma = parameter(1), beta = parameter(2), mean = parameter(3),
             variance = parameter(4);
  if (!gamma || !beta || !mean || !variance || !attributes.Flag("spatial", true)) return {};
  const double epsilon = attributes.Float("epsilon", 1e-5F);
  Affine affine;
  for (int64_t c = 0; c < channels; ++c) {
    const double scale = (*gamma)[c] / std::sqrt((*variance)[c] + epsilon);
    affine.scale.push_back(static_cast<float>(scale));
    affine.shift.push_back(static_cast<float>((*beta)[c] - (*mean)[c] * scale));
  }
  return affine;
}

Affine Affine::Then(Affine next) const {
  for (size_t c = 0; c < scale.size(); ++c) {
    next.shift[c] = std::fma(shift[c], next.scale[c], next.shift[c]);
    next.scale[c] *= scale[c];
  }
  return next;
}

bool Affine::scales() const {
  return std::ranges::any_of(scale, [](float factor) { return factor != 1; });
}

bool Affine::finite() const {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  return std::ranges::all_of(scale, is_finite) && std::ranges::all_of(shift, is_finite);
}

}  // namespace tenon
