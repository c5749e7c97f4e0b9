#include "core/ops/matmul.h"

#include <algorithm>
#include <utility>

#include "core/ops/misfit.h"
#include "core/ops/registry.h"
#include "core/ops/type_class.h"

namespace tenon {
namespace {

class DetOp final : public Op {
 public:
  explicit DetOp(NodeReader& /*node*/) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    outputs[0] = inputs[0];
    return ExpectTypeClass(inputs, 0, TypeClass::kFloat);
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    const Dims& shape = inputs[0].shape;
    if (shape.size() < 2 || shape.back() != shape[shape.size() - 2])
      return InvalidArgument("shape ", shape, " has no square matrices");
    outputs[0] = shape.Slice(0, shape.size() - 2);
    return absl::OkStatus();
  }
};

// A tensor as a stack of matrices. A vector is one row, and a scalar one element.
struct MatrixStack {
  MatrixStack(const Tensor& tensor, bool transposed) {
    const int rank = std::max(tensor.rank(), 2);
    const Dims all_strides = BroadcastStrides(tensor.shape, tensor.strides, rank);
    batch = tensor.shape.Slice(0, rank - 2);
    rows = tensor.rank() >= 2 ? tensor.shape[rank - 2] : 1;
    columns = tensor.rank() >= 1 ? tensor.shape.back() : 1;
    strides = {all_strides.Slice(0, rank - 2), all_strides[rank - 2], all_strides[rank - 1]};
    if (transposed) {
      std::swap(rows, columns);
      std::swap(strides.row, strides.column);
    }
  }

  MatrixStrides StridesWithin(const Dims& full_batch) const {
    return {BroadcastStrides(batch, strides.batch, full_batch.size()), strides.row, strides.column};
  }

  Dims batch;
  int64_t rows;
  int64_t columns;
  MatrixStrides strides;
};

}  // namespace

MatMulOp::MatMulOp(NodeReader& node, Kind kind) : Op({.in_place_inputs = {3}}), kind_(kind) {
  if (kind == Kind::kGemm) {
    alpha_ = node.Float("alpha", 1);
    beta_ = node.Float("beta", 1);
    transpose_a_ = node.Flag("transA", false);
    transpose_b_ = node.Flag("transB", false);
  } else if (kind == Kind::kFused) {
    transpose_b_ = node.Flag("transB", false);
    activation_ = ReadFusedActivation(node);
  }
}

absl::Status MatMulOp::InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const {
  using enum DataType;
  if (kind_ == Kind::kFused) {
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {kFloat32, kFloat16, kBFloat16}));
  }
  return Op::InferTypes(inputs, outputs);
}

absl::Status MatMulOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const MatMulGeometry geometry, Geometry(inputs));
  outputs[0] = geometry.batch;
  if (inputs[0].rank() > 1) outputs[0].push_back(geometry.m);
  if (inputs[1].rank() > 1) outputs[0].push_back(geometry.n);
  if (inputs.has(3) && inputs[3].shape != outputs[0]) {
    return Misfit("the residual is ", inputs[3].shape, " but the product is ", outputs[0]);
  }
  return absl::OkStatus();
}

ByBlock MatMulOp::InputsAlong(int axis, Args inputs, const Dims& output) const {
  const int rows = output.size() - 2;
  if (inputs[0].rank() < 2 || inputs[1].rank() < 2 || axis > rows) return {};
  if (axis < rows) return BroadcastAlong(axis, inputs, output);
  const bool one_matrix = inputs[1].shape.Product(0, inputs[1].rank() - 2) == 1;
  return ByBlockIf(one_matrix && !transpose_a_, BroadcastAlong(axis, inputs, output, {0, 2, 3}));
}

absl::StatusOr<MatMulGeometry> MatMulOp::Geometry(Args inputs) const {
  const Dims& a_shape = inputs[0].shape;
  const Dims& b_shape = inputs[1].shape;
  if (kind_ == Kind::kGemm && (a_shape.size() != 2 || b_shape.size() != 2)) {
    return InvalidArgument("both factors must be matrices: ", a_shape, " x ", b_shape);
  }
  if (a_shape.empty() || b_shape.empty()) {
    return InvalidArgument("neither factor may be a scalar: ", a_shape, " x ", b_shape);
  }
  const MatrixStack a(inputs[0], transpose_a_);
  const MatrixStack b(inputs[1], transpose_b_ || b_shape.size() == 1);
  if (a.columns != b.rows) {
    return InvalidArgument("inner dimensions differ: ", a_shape, transpose_a_ ? " transposed" : "",
                           " x ", b_shape, transpose_b_ ? " transposed" : "");
  }
  const absl::StatusOr<Dims> batch = BroadcastShapes(a.batch, b.batch);
  if (!batch.ok()) return InvalidArgument("batch dimensions differ: ", a_shape, " x ", b_shape);

  MatMulGeometry geometry = {.batch = *batch,
                             .m = a.rows,
                             .n = b.columns,
                             .k = a.columns,
                             .a = a.StridesWithin(*batch),
                             .b = b.StridesWithin(*batch)};
  if (inputs.has(2)) {
    const MatrixStack c(inputs[2], false);
    if (!c.batch.empty() || (c.rows != 1 && c.rows != geometry.m) ||
        (c.columns != 1 && c.columns != geometry.n)) {
      return InvalidArgument("a bias of shape ", inputs[2].shape, " cannot be broadcast to ",
                             Dims{geometry.m, geometry.n});
    }
    geometry.c = c.StridesWithin(*batch);
  }
  return geometry;
}

std::span<const OpRow> MatmulOps() {
  using enum MatMulOp::Kind;
  static constexpr OpRow kRows[] = {
      {"Det", {1, 1}, {1, 1}, New<DetOp>},
      {"Gemm", {2, 3}, {1, 1}, New<MatMulOp, kGemm>},
      {"MatMul", {2, 2}, {1, 1}, New<MatMulOp, kMatMul>},
      {"tenon.FusedMatMul", {2, 4}, {1, 1}, New<MatMulOp, kFused>},
  };
  return kRows;
}

}  // namespace tenon
