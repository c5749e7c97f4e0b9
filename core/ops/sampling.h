// Operators that read [N,C,...] at coordinates that another input gives. All inputs but indices are
// float.
#pragma once

#include "core/ops/interpolation.h"
#include "core/ops/op.h"
#include "core/ops/window.h"

namespace tenon {

class GridSampleOp final : public Op {
 public:
  enum class Padding { kZeros, kBorder, kReflection };

  explicit GridSampleOp(NodeReader& node);
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  const Interpolation mode;
  const Padding padding;
  const bool align_corners;
};

// tenon.DeformedPatches, the start of a DeformConv, whose attributes it has. It takes its X,
// offsets and mask, and the shape of its W, and gives [N, C * taps, windows].
class DeformedPatchesOp final : public Op {
 public:
  enum Input { kX, kOffsets, kMask, kWeightShape };

  explicit DeformedPatchesOp(NodeReader& node);
  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  absl::StatusOr<Window> Geometry(Args inputs) const;

  const int64_t groups;  // Of channels that share offsets.

 private:
  WindowAttributes window_;
};

// RoiAlign, and MaxRoiPool, whose boxes start with the number of their image.
class RoiOp final : public Op {
 public:
  RoiOp(NodeReader& node, bool aligns);
  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  const bool aligns;
  const bool averages;
  const bool half_pixel;
  const float scale;
  const int64_t sampling_ratio;

 private:
  Dims bins_;
};

}  // namespace tenon
