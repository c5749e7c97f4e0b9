#include "core/ops/integer_product.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace tenon {
namespace {

using enum DataType;
using enum IntegerProductOp::Input;

// A node's first two inputs.
class FirstTwo {
 public:
  explicit FirstTwo(Args inputs) : tensors_{inputs[kA], inputs[kB]} {}
  Args args() const { return {tensors_.data(), kIndices}; }

 private:
  static constexpr std::array<int32_t, 2> kIndices = {0, 1};
  std::array<Tensor, 2> tensors_;
};

std::string_view RoleOf(int input) {
  return input == kAZero || input == kBZero || input == kYZero ? "zero point" : "scale";
}

// Fails unless the input is omitted, has one element, or is a vector of `count`.
absl::Status ExpectOneOr(Args inputs, int input, int64_t count) {
  if (!inputs.has(input) || inputs[input].size() == 1 || inputs[input].shape == Dims{count}) {
    return absl::OkStatus();
  }
  return InvalidArgument("input ", input, " is a ", RoleOf(input), " of shape ",
                         inputs[input].shape, ", but must have one element",
                         count == 1 ? "" : absl::StrCat(" or ", count));
}

// Of the zero point or the scale of `factor`.
absl::StatusOr<MatrixStrides> StridesOf(Args inputs, int input, int factor,
                                        const MatMulGeometry& g) {
  const int rank = g.batch.size();
  if (!inputs.has(input)) return MatrixStrides{Dims::Filled(rank, 0)};
  const Dims& factor_shape = inputs[factor].shape;
  Dims most = factor_shape.Slice(0, std::max(factor_shape.size() - 2, 0));
  most.append(factor == kA ? Dims{g.m, 1} : Dims{1, g.n});
  Dims shape = inputs[input].shape;
  if (factor == kA && shape.size() == 1) shape.push_back(1);
  if (BroadcastShapes(shape, most).value_or(Dims()) != most) {
    return InvalidArgument("a ", RoleOf(input), " of shape ", inputs[input].shape,
                           " does not suit the ", factor == kA ? "rows" : "columns", " of ",
                           factor_shape);
  }
  const Dims strides = BroadcastStrides(shape, DenseStrides(shape), rank + 2);
  return MatrixStrides{strides.Slice(0, rank), strides[rank], strides[rank + 1]};
}

}  // namespace

IntegerProductOp::IntegerProductOp(NodeReader& node) : activation_(ReadFusedActivation(node)) {
  if (node.has_input(kAScale) != node.has_input(kBScale) ||
      node.has_input(kYScale) != node.has_input(kYZero) ||
      (!node.has_input(kAScale) && (node.has_input(kBias) || node.has_input(kYScale)))) {
    node.Fail(InvalidModel("a scale or a zero point is missing"));
  }
}

absl::Status IntegerProductOp::InferTypes(std::span<const ValueType> inputs,
                                          std::span<ValueType> outputs) const {
  for (const Input integers : {kA, kB, kYZero}) {
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, integers, {kInt8, kUint8}));
  }
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, kAZero, {inputs[kA].element}));
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, kBZero, {inputs[kB].element}));
  for (const Input reals : {kAScale, kBScale, kBias, kYScale}) {
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, reals, {kFloat32}));
  }
  outputs[0] = {kInt32};
  for (const size_t last : {kAScale, kYZero}) {
    if (last < inputs.size() && inputs[last].element != kUndefined) outputs[0] = inputs[last];
  }
  return absl::OkStatus();
}

absl::Status IntegerProductOp::CheckResult(Args inputs, int64_t biases) {
  if (inputs.has(kBias) && inputs[kBias].shape != Dims{biases}) {
    return InvalidArgument("the bias has shape ", inputs[kBias].shape, ", not ", Dims{biases});
  }
  TENON_RETURN_IF_ERROR(ExpectOneOr(inputs, kYScale, 1));
  return ExpectOneOr(inputs, kYZero, 1);
}

absl::Status IntegerMatMulOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_RETURN_IF_ERROR(Geometry(inputs).status());
  return product_.InferShapes(FirstTwo(inputs).args(), outputs);
}

ByBlock IntegerMatMulOp::InputsAlong(int axis, Args inputs, const Dims& output) const {
  const auto is_uniform = [&](int input) {
    return !inputs.has(input) || inputs[input].size() == 1;
  };
  return ByBlockIf(axis < output.size() - 1 && inputs[kB].rank() == 2 && is_uniform(kAZero) &&
                       is_uniform(kAScale),
                   {kA});
}

absl::StatusOr<IntegerMatMulOp::Factors> IntegerMatMulOp::Geometry(Args inputs) const {
  Factors factors;
  TENON_ASSIGN_OR_RETURN(factors.product, product_.Geometry(FirstTwo(inputs).args()));
  TENON_ASSIGN_OR_RETURN(factors.a_zero, StridesOf(inputs, kAZero, kA, factors.product));
  TENON_ASSIGN_OR_RETURN(factors.b_zero, StridesOf(inputs, kBZero, kB, factors.product));
  TENON_ASSIGN_OR_RETURN(factors.a_scale, StridesOf(inputs, kAScale, kA, factors.product));
  TENON_ASSIGN_OR_RETURN(factors.b_scale, StridesOf(inputs, kBScale, kB, factors.product));
  TENON_RETURN_IF_ERROR(CheckResult(inputs, factors.product.n));
  return factors;
}

absl::Status IntegerConvOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const ConvGeometry conv, Geometry(inputs));
  outputs[0] = conv.window.OutputShape(conv.batch, conv.groups * conv.filters);
  return absl::OkStatus();
}

absl::StatusOr<ConvGeometry> IntegerConvOp::Geometry(Args inputs) const {
  TENON_ASSIGN_OR_RETURN(const ConvGeometry conv, conv_.Geometry(FirstTwo(inputs).args()));
  const int64_t filters = conv.groups * conv.filters;
  for (const Input input : {kAZero, kAScale}) TENON_RETURN_IF_ERROR(ExpectOneOr(inputs, input, 1));
  for (const Input input : {kBZero, kBScale}) {
    TENON_RETURN_IF_ERROR(ExpectOneOr(inputs, input, filters));
  }
  TENON_RETURN_IF_ERROR(CheckResult(inputs, filters));
  return conv;
}

}  // namespace tenon
