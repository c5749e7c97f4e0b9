#include "core/ops/activation.h"

#include <limits>
#include <string>

#include "core/ops/gate.h"
#include "core/ops/registry.h"

namespace tenon {

using enum UnaryFunction;

UnaryOp::UnaryOp(NodeReader& node, UnaryFunction function, TypeClass types)
    : Op({.in_place_inputs = {0}, .elementwise = true}), function_(function), types_(types) {
  if (node.op_type() == "Elu") {
    alpha_ = node.Float("alpha", 1);
    beta_ = 1;
  } else if (function == kSelu) {
    alpha_ = node.Float("alpha", 1.67326319F);
    beta_ = node.Float("gamma", 1.05070102F);
  } else if (function == kLeakyRelu) {
    alpha_ = node.Float("alpha", 0.01F);
  } else if (function == kHardSigmoid) {
    alpha_ = node.Float("alpha", 0.2F);
    beta_ = node.Float("beta", 0.5F);
  } else if (function == kHardSwish) {
    alpha_ = 1.0F / 6;
    beta_ = 0.5F;
  } else if (function == kIsInf) {
    alpha_ = node.Flag("detect_positive", true) ? 1 : 0;
    beta_ = node.Flag("detect_negative", true) ? 1 : 0;
  } else if (function == kGelu) {
    const std::string approximate = node.String("approximate", "none");
    if (approximate == "tanh") {
      function_ = kGeluTanh;
    } else if (approximate != "none") {
      node.Fail(InvalidModel("approximate must be none or tanh, not \"", approximate, "\""));
    }
  }
}

absl::Status UnaryOp::InferTypes(std::span<const ValueType> inputs,
                                 std::span<ValueType> outputs) const {
  outputs[0] = function_ == kIsNaN || function_ == kIsInf ? ValueType{DataType::kBool} : inputs[0];
  return ExpectTypeClass(inputs, 0, types_);
}

absl::Status UnaryOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  return absl::OkStatus();
}

ClipOp::ClipOp(NodeReader& node) : Op({.in_place_inputs = {0}, .elementwise = true}) {
  using Limits = std::numeric_limits<float>;
  const bool has_attributes = node.opset() < 11;
  low_ = has_attributes ? node.Float("min", Limits::lowest()) : -Limits::infinity();
  high_ = has_attributes ? node.Float("max", Limits::max()) : Limits::infinity();
}

absl::Status ClipOp::InferTypes(std::span<const ValueType> inputs,
                                std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, TypeClass::kNumber));
  return Op::InferTypes(inputs, outputs);
}

absl::Status ClipOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  for (const int bound : {1, 2}) {
    if (inputs.has(bound) && inputs[bound].size() != 1) {
      return InvalidArgument("a bound must be a scalar, not of shape ", inputs[bound].shape);
    }
  }
  outputs[0] = inputs[0].shape;
  return absl::OkStatus();
}

std::span<const OpRow> ActivationOps() {
  static constexpr OpRow kRows[] = {
      {"Abs", {1, 1}, {1, 1}, New<UnaryOp, kAbs, TypeClass::kNumber>},
      {"Acos", {1, 1}, {1, 1}, New<UnaryOp>},
      {"Acosh", {1, 1}, {1, 1}, New<UnaryOp>},
      {"Asin", {1, 1}, {1, 1}, New<UnaryOp>},
      {"Asinh", {1, 1}, {1, 1}, New<UnaryOp>},
      {"Atan", {1, 1}, {1, 1}, New<UnaryOp>},
      {"Atanh", {1, 1}, {1, 1}, New<UnaryOp>},
      {"BitwiseNot", {1, 1}, {1, 1}, New<UnaryOp, kRare, TypeClass::kInteger>},
      {"Ceil", {1, 1}, {1, 1}, New<UnaryOp, kCeil>},
      {"Clip", {1, 3}, {1, 1}, New<ClipOp>},
      {"Cos", {1, 1}, {1, 1}, New<UnaryOp, kCos>},
      {"Cosh", {1, 1}, {1, 1}, New<UnaryOp>},
      {"Elu", {1, 1}, {1, 1}, New<UnaryOp, kSelu>},
      {"Erf", {1, 1}, {1, 1}, New<UnaryOp, kErf, TypeClass::kNumber>},
      {"Exp", {1, 1}, {1, 1}, New<UnaryOp, kExp>},
      {"Floor", {1, 1}, {1, 1}, New<UnaryOp, kFloor>},
      {"Gelu", {1, 1}, {1, 1}, New<UnaryOp, kGelu>},
      {"HardSigmoid", {1, 1}, {1, 1}, New<UnaryOp, kHardSigmoid>},
      {"HardSwish", {1, 1}, {1, 1}, New<UnaryOp, kHardSwish>},
      {"IsInf", {1, 1}, {1, 1}, New<UnaryOp, kIsInf>},
      {"IsNaN", {1, 1}, {1, 1}, New<UnaryOp, kIsNaN>},
      {"LeakyRelu", {1, 1}, {1, 1}, New<UnaryOp, kLeakyRelu>},
      {"Log", {1, 1}, {1, 1}, New<UnaryOp, kLog>},
      {"Neg", {1, 1}, {1, 1}, New<UnaryOp, kNeg, TypeClass::kNumber>},
      {"Not", {1, 1}, {1, 1}, New<UnaryOp, kNot, TypeClass::kBool>},
      {"Reciprocal", {1, 1}, {1, 1}, New<UnaryOp, kReciprocal>},
      {"Relu", {1, 1}, {1, 1}, New<UnaryOp, kRelu, TypeClass::kNumber>},
      {"Round", {1, 1}, {1, 1}, New<UnaryOp, kRound>},
      {"Selu", {1, 1}, {1, 1}, New<UnaryOp, kSelu>},
      {"Sigmoid", {1, 1}, {1, 1}, New<UnaryOp, kSigmoid>},
      {"Sign", {1, 1}, {1, 1}, New<UnaryOp, kSign, TypeClass::kNumber>},
      {"Sin", {1, 1}, {1, 1}, New<UnaryOp, kSin>},
      {"Sinh", {1, 1}, {1, 1}, New<UnaryOp>},
      {"Softplus", {1, 1}, {1, 1}, New<UnaryOp, kSoftplus>},
      {"Sqrt", {1, 1}, {1, 1}, New<UnaryOp, kSqrt>},
      {"Tan", {1, 1}, {1, 1}, New<UnaryOp>},
      {"Tanh", {1, 1}, {1, 1}, New<UnaryOp, kTanh>},
      {"com.microsoft.BiasGelu", {2, 2}, {1, 1}, New<GateOp, GateFunction::kBiasGelu>},
      {"com.microsoft.FastGelu", {1, 2}, {1, 1}, New<GateOp, GateFunction::kBiasGeluTanh>},
      {"com.microsoft.Gelu", {1, 1}, {1, 1}, New<UnaryOp, kGelu>},
      {"com.microsoft.QuickGelu", {1, 1}, {1, 1}, New<GateOp, GateFunction::kQuickGelu>},
      {"tenon.GatedSilu", {2, 2}, {1, 1}, New<GateOp, GateFunction::kGatedSilu>},
  };
  return kRows;
}

}  // namespace tenon
