#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/optimizer/rewriter.h"

namespace tenon {

// y = x * scale + shift, for each channel.
struct Affine {
  // Empty unless its parameters are constants for so many channels.
  static std::optional<Affine> OfBatchNorm(const Rewriter& rewriter, const Node& node,
                                           int64_t channels);

  Affine Then(Affine next) const;
  bool scales() const;
  // Otherwise, scaling each product rather than their sum could turn an infinity into NaN.
  bool finite() const;

  std::vector<float> scale;
  std::vector<float> shift;
};

// A constant of exactly one entry for each channel.
std::optional<std::vector<float>> VectorOf(const Rewriter& rewriter, ValueId id, int64_t channels);

}  // namespace tenon
