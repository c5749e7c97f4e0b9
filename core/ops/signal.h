// Fourier transforms. The last axis has a real part, or that and an imaginary one.
#pragma once

#include <cstdint>

#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// `outer` times `inner` transforms of `length` points.
struct Transforms {
  // In floats.
  struct Side {
    int64_t outer_stride;
    int64_t inner_stride;
    int64_t point_stride;
    int64_t points;  // That are there. Others are zero, or follow by symmetry, or are not wanted.
    int64_t parts;
  };

  int64_t outer;
  int64_t inner;
  int64_t length;
  Side input;
  Side output;
  Dims output_shape;
};

// DFT and STFT.
class FourierOp final : public Op {
 public:
  static constexpr int kWindow = 2;  // Of an STFT.

  FourierOp(NodeReader& node, bool in_frames);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  absl::StatusOr<Transforms> Geometry(Args inputs) const;

  const bool in_frames;
  const bool inverse;
  const bool onesided;

 private:
  absl::StatusOr<Transforms> AlongAxis(Args inputs) const;
  absl::StatusOr<Transforms> InFrames(Args inputs) const;

  int64_t axis_;
};

}  // namespace tenon
