// Operators that put values back where a sliding window would have read them.
#pragma once

#include "core/ops/op.h"
#include "core/ops/window.h"

namespace tenon {

// Input 0 is [batch, channels * taps, windows], and each output is the sum of those that fall on
// it.
//
// Col2Im, and tenon.FoldTransposed, the end of a ConvTranspose. That has its attributes, and then
// takes its X, the shape of its W, and its bias.
class FoldOp final : public Op {
 public:
  static constexpr int kBias = 3;

  FoldOp(NodeReader& node, bool transposed);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  // Its input is this operator's output.
  absl::StatusOr<Window> Geometry(Args inputs) const;

 private:
  WindowAttributes window_;
  bool transposed_;
  Dims output_padding_;
  Dims output_shape_;
};

// As ONNX's tests have it, indices count within the shape that the attributes imply, even where
// input 2 gives a larger one.
class MaxUnpoolOp final : public Op {
 public:
  explicit MaxUnpoolOp(NodeReader& node)
      : Op({.value_inputs = {2}, .only_float = true}), window_(node) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  absl::StatusOr<Dims> ImpliedShape(const Dims& input) const;

 private:
  WindowAttributes window_;
};

}  // namespace tenon
