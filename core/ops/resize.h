#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/ops/interpolation.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

struct ResizeAxis {
  int64_t input = 1;
  int64_t output = 1;
  // The scale is their ratio. Sizes stay apart, so that whole coordinates come out whole.
  double to = 1;
  double from = 1;
  double roi_start = 0;
  double roi_end = 1;

  bool changes() const { return to != from || roi_start != 0 || roi_end != 1; }
};
using ResizeAxes = std::array<ResizeAxis, kMaxRank>;

// Resize and Upsample.
class ResizeOp final : public Op {
 public:
  explicit ResizeOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  absl::StatusOr<ResizeAxes> Geometry(Args inputs) const;

  // Where an output lies in the input. Empty if it takes the extrapolation value.
  std::optional<double> SourceOf(const ResizeAxis& axis, int64_t position) const;
  double Nearest(const ResizeAxis& axis, double source) const;

  const Interpolation mode;
  const float cubic_coefficient;
  const float extrapolation_value;
  const bool antialias;
  const bool exclude_outside;

 private:
  enum class Mapping {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kTfHalfPixel,
    kCrop
  };
  enum class Rounding { kHalfDown, kHalfUp, kFloor, kCeil, kOld };
  enum class Aspect { kStretch, kNotLarger, kNotSmaller };

  absl::Status ApplySizes(const Tensor& sizes, const Dims& listed, ResizeAxes& axes) const;

  bool is_old_;  // Scales are input 1 or an attribute, and nothing else is given.
  Mapping mapping_;
  Rounding rounding_;
  Aspect aspect_;
  std::optional<Dims> axes_;
  std::vector<float> scales_;
};

}  // namespace tenon
