#pragma once

#include <cstdint>

#include "core/ops/fused_activation.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// Where the elements of a stack of matrices lie. An axis that is broadcast has stride zero.
struct MatrixStrides {
  Dims batch;  // One for each axis of MatMulGeometry::batch.
  int64_t row = 0;
  int64_t column = 0;
};

// A stack of products [m,k] x [k,n] whose results are dense. Transposes are in the strides.
struct MatMulGeometry {
  Dims batch;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  MatrixStrides a;
  MatrixStrides b;
  MatrixStrides c;  // The same [m,n] matrix serves the whole batch.
};

// MatMul, Gemm and tenon.FusedMatMul, all as activation(alpha * A * B + beta * C) + residual.
//
// Only the last has a residual: input 3, of the result's shape, which the result may overwrite.
class MatMulOp : public Op {
 public:
  enum class Kind { kMatMul, kGemm, kFused };

  MatMulOp(NodeReader& node, Kind kind);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const override;

  // Checks the inputs' shapes, and follows their strides.
  absl::StatusOr<MatMulGeometry> Geometry(Args inputs) const;

  float alpha() const { return alpha_; }
  float beta() const { return beta_; }
  FusedActivation activation() const { return activation_; }

 private:
  Kind kind_;
  float alpha_ = 1;
  float beta_ = 1;
  bool transpose_a_ = false;
  bool transpose_b_ = false;
  FusedActivation activation_ = FusedActivation::kNone;
};

}  // namespace tenon
