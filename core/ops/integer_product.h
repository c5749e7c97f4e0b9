// Products of 8-bit integers, each less its zero point.
#pragma once

#include "core/ops/conv.h"
#include "core/ops/fused_activation.h"
#include "core/ops/matmul.h"

namespace tenon {

// ONNX's operators have the first four inputs, and give int32 sums. Those of Tenon go on:
//
//   real = activation(sums * (A's scale * B's scale) + bias)
//
// and give that as a float or, if Y has a scale and a zero point, as QuantizeLinear would.
class IntegerProductOp : public Op {
 public:
  enum Input { kA, kB, kAZero, kBZero, kAScale, kBScale, kBias, kYScale, kYZero };

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;

  FusedActivation activation() const { return activation_; }

 protected:
  explicit IntegerProductOp(NodeReader& node);

  // Checks the shapes of the bias, and of Y's scale and zero point.
  static absl::Status CheckResult(Args inputs, int64_t biases);

 private:
  FusedActivation activation_;
};

// MatMulInteger and tenon.ScaledMatMul. A zero point or a scale may vary along its factor's batch
// axes, and along the rows of A or the columns of B. The bias has an entry for each column.
class IntegerMatMulOp final : public IntegerProductOp {
 public:
  struct Factors {
    MatMulGeometry product;
    // Each broadcast against its factor.
    MatrixStrides a_zero;
    MatrixStrides b_zero;
    MatrixStrides a_scale;
    MatrixStrides b_scale;
  };

  explicit IntegerMatMulOp(NodeReader& node)
      : IntegerProductOp(node), product_(node, MatMulOp::Kind::kMatMul) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const override;

  absl::StatusOr<Factors> Geometry(Args inputs) const;

 private:
  MatMulOp product_;
};

// ConvInteger and tenon.ScaledConv. A is the image, with one zero point and one scale. B holds the
// filters, which may each have their own, as they have a bias.
class IntegerConvOp final : public IntegerProductOp {
 public:
  explicit IntegerConvOp(NodeReader& node) : IntegerProductOp(node), conv_(node, /*fused=*/false) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& /*output*/) const override {
    return ByBlockIf(axis == 0, {kA});
  }

  absl::StatusOr<ConvGeometry> Geometry(Args inputs) const;

 private:
  ConvOp conv_;
};

}  // namespace tenon
