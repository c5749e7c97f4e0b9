#include "core/ops/arithmetic.h"

#include "core/ops/registry.h"

namespace tenon {
namespace {

using enum BinaryFunction;

absl::Status BroadcastAll(Args inputs, Dims& shape) {
  shape = inputs[0].shape;
  for (int i = 1; i < inputs.size(); ++i) {
    TENON_ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, inputs[i].shape));
  }
  return absl::OkStatus();
}

}  // namespace

BinaryOp::BinaryOp(NodeReader& node, BinaryFunction function, TypeClass types)
    : Op({.in_place_inputs = node.has_input(2) ? InputSet() : InputSet{0, 1}, .elementwise = true}),
      function_(function == kMod && node.Flag("fmod", false) ? kFmod : function),
      types_(types) {
  if (function == kShiftLeft) {
    function_ = node.Choice<BinaryFunction>("direction", "",
                                            {{"LEFT", kShiftLeft}, {"RIGHT", kShiftRight}});
  }
  // Before opset 7, this aligned the second input anywhere within the first.
  if (node.Find<int64_t>("axis")) {
    node.Fail(NotImplemented("broadcasting by an axis attribute ended with opset 6"));
  }
}

absl::Status BinaryOp::InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, types_));
  if (function_ == kPow) {
    outputs[0] = inputs[0];
    return ExpectTypeClass(inputs, 1, types_);
  }
  if (function_ == kMod && IsFloatingPoint(inputs[0].element)) {
    return InvalidModel("the remainder of ", inputs[0], " needs the attribute fmod=1");
  }
  TENON_RETURN_IF_ERROR(Op::InferTypes(inputs, outputs));
  if (IsComparison(function_)) outputs[0] = {DataType::kBool};
  return absl::OkStatus();
}

absl::Status BinaryOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  return BroadcastAll(inputs, outputs[0]);
}

absl::Status WhereOp::InferTypes(std::span<const ValueType> inputs,
                                 std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, TypeClass::kBool));
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 1, TypeClass::kAny));
  outputs[0] = inputs[1];
  return ExpectTensorOf(inputs, 2, {inputs[1].element});
}

absl::Status WhereOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  return BroadcastAll(inputs, outputs[0]);
}

std::span<const OpRow> ArithmeticOps() {
  static constexpr OpRow kRows[] = {
      {"Add", {2, 2}, {1, 1}, New<BinaryOp, kAdd>},
      {"And", {2, 2}, {1, 1}, New<BinaryOp, kAnd, TypeClass::kBool>},
      {"BitShift", {2, 2}, {1, 1}, New<BinaryOp, kShiftLeft, TypeClass::kInteger>},
      {"BitwiseAnd", {2, 2}, {1, 1}, New<BinaryOp, kBitwiseAnd, TypeClass::kInteger>},
      {"BitwiseOr", {2, 2}, {1, 1}, New<BinaryOp, kBitwiseOr, TypeClass::kInteger>},
      {"BitwiseXor", {2, 2}, {1, 1}, New<BinaryOp, kBitwiseXor, TypeClass::kInteger>},
      {"Div", {2, 2}, {1, 1}, New<BinaryOp, kDiv>},
      {"Equal", {2, 2}, {1, 1}, New<BinaryOp, kEqual, TypeClass::kComparable>},
      {"Greater", {2, 2}, {1, 1}, New<BinaryOp, kGreater>},
      {"GreaterOrEqual", {2, 2}, {1, 1}, New<BinaryOp, kGreaterOrEqual>},
      {"Less", {2, 2}, {1, 1}, New<BinaryOp, kLess>},
      {"LessOrEqual", {2, 2}, {1, 1}, New<BinaryOp, kLessOrEqual>},
      {"Max", {1, kVariadic}, {1, 1}, New<BinaryOp, kMax>},
      {"Mean", {1, kVariadic}, {1, 1}, New<BinaryOp, kMean, TypeClass::kFloat>},
      {"Min", {1, kVariadic}, {1, 1}, New<BinaryOp, kMin>},
      {"Mod", {2, 2}, {1, 1}, New<BinaryOp, kMod>},
      {"Mul", {2, 2}, {1, 1}, New<BinaryOp, kMul>},
      {"Or", {2, 2}, {1, 1}, New<BinaryOp, kOr, TypeClass::kBool>},
      {"PRelu", {2, 2}, {1, 1}, New<BinaryOp, kPRelu>},
      {"Pow", {2, 2}, {1, 1}, New<BinaryOp, kPow>},
      {"Sub", {2, 2}, {1, 1}, New<BinaryOp, kSub>},
      {"Sum", {1, kVariadic}, {1, 1}, New<BinaryOp, kAdd>},
      {"Where", {3, 3}, {1, 1}, New<WhereOp>},
      {"Xor", {2, 2}, {1, 1}, New<BinaryOp, kXor, TypeClass::kBool>},
  };
  return kRows;
}

}  // namespace tenon
