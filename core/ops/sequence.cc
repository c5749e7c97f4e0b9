#include "core/ops/sequence.h"

#include <optional>

#include "core/ops/registry.h"

namespace tenon {
namespace {

using Types = std::span<const ValueType>;

ValueType SequenceOf(DataType element) { return {.element = element, .sequence = true}; }

absl::Status ExpectSequenceFirst(Types inputs) {
  if (inputs[0] == SequenceOf(inputs[0].element)) return absl::OkStatus();
  return InvalidModel("input 0 is ", inputs[0], " but must be a sequence");
}

absl::Status ConstructType(Types inputs, ValueType& output) {
  output = SequenceOf(inputs[0].element);
  for (size_t i = 0; i < inputs.size(); ++i) {
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, i, {output.element}));
  }
  return absl::OkStatus();
}

absl::Status InsertType(Types inputs, ValueType& output) {
  output = inputs[0];
  TENON_RETURN_IF_ERROR(ExpectSequenceFirst(inputs));
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 1, {output.element}));
  return ExpectIntegers(inputs, 2);
}

absl::Status EraseType(Types inputs, ValueType& output) {
  output = inputs[0];
  TENON_RETURN_IF_ERROR(ExpectSequenceFirst(inputs));
  return ExpectIntegers(inputs, 1);
}

absl::Status AtType(Types inputs, ValueType& output) {
  output = {inputs[0].element};
  TENON_RETURN_IF_ERROR(ExpectSequenceFirst(inputs));
  return ExpectIntegers(inputs, 1);
}

absl::Status LengthType(Types inputs, ValueType& output) {
  output = {DataType::kInt64};
  return ExpectSequenceFirst(inputs);
}

// An operator that has nothing but a type rule.
class PlainValueOp final : public ValueOp {
 public:
  using Rule = absl::Status (*)(Types inputs, ValueType& output);

  PlainValueOp(NodeReader& /*node*/, Rule rule) : rule_(rule) {}

  absl::Status InferTypes(Types inputs, std::span<ValueType> outputs) const override {
    return rule_(inputs, outputs[0]);
  }

 private:
  Rule rule_;
};

class SequenceEmptyOp final : public ValueOp {
 public:
  explicit SequenceEmptyOp(NodeReader& node)
      : element_(node.Int("dtype", 0) == static_cast<int64_t>(DataType::kString)
                     ? DataType::kString
                     : FindDataType(node, "dtype").value_or(DataType::kFloat32)) {}

  absl::Status InferTypes(Types /*inputs*/, std::span<ValueType> outputs) const override {
    outputs[0] = SequenceOf(element_);
    return absl::OkStatus();
  }

 private:
  DataType element_;
};

class OptionalOp final : public ValueOp {
 public:
  explicit OptionalOp(NodeReader& node) {
    if (!node.has_input(0)) absent_type_ = node.Require<ValueType>("type");
  }

  absl::Status InferTypes(Types inputs, std::span<ValueType> outputs) const override {
    outputs[0] = absent_type_ ? *absent_type_ : inputs[0];
    outputs[0].optional = true;
    return absl::OkStatus();
  }

 private:
  std::optional<ValueType> absent_type_;
};

// This and the next also take a plain tensor, which always has its element.
class OptionalHasElementOp final : public Op {
 public:
  explicit OptionalHasElementOp(NodeReader& /*node*/) {}

  absl::Status InferTypes(Types /*inputs*/, std::span<ValueType> outputs) const override {
    outputs[0] = {DataType::kBool};
    return absl::OkStatus();
  }

  absl::Status InferShapes(Args /*inputs*/, std::span<Dims> /*outputs*/) const override {
    return absl::OkStatus();
  }
};

class OptionalGetElementOp final : public Op {
 public:
  explicit OptionalGetElementOp(NodeReader& /*node*/) {}

  absl::Status InferTypes(Types inputs, std::span<ValueType> outputs) const override {
    outputs[0] = inputs[0];
    outputs[0].optional = false;
    return absl::OkStatus();
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    outputs[0] = inputs[0].shape;
    return absl::OkStatus();
  }
};

constexpr OpRow kOps[] = {
    {"ConcatFromSequence", {1, 1}, {1, 1}, New<ConcatFromSequenceOp>},
    {"Optional", {0, 1}, {1, 1}, New<OptionalOp>},
    {"OptionalGetElement", {1, 1}, {1, 1}, New<OptionalGetElementOp>},
    {"OptionalHasElement", {0, 1}, {1, 1}, New<OptionalHasElementOp>},
    {"SequenceAt", {2, 2}, {1, 1}, New<PlainValueOp, AtType>},
    {"SequenceConstruct", {1, kVariadic}, {1, 1}, New<PlainValueOp, ConstructType>},
    {"SequenceEmpty", {0, 0}, {1, 1}, New<SequenceEmptyOp>},
    {"SequenceErase", {1, 2}, {1, 1}, New<PlainValueOp, EraseType>},
    {"SequenceInsert", {2, 3}, {1, 1}, New<PlainValueOp, InsertType>},
    {"SequenceLength", {1, 1}, {1, 1}, New<PlainValueOp, LengthType>},
    {"SplitToSequence", {1, 2}, {1, 1}, New<SplitToSequenceOp>},
};

}  // namespace

absl::Status SplitToSequenceOp::InferTypes(Types inputs, std::span<ValueType> outputs) const {
  outputs[0] = SequenceOf(inputs[0].element);
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, TypeClass::kAny));
  return ExpectIntegers(inputs, 1);
}

absl::Status ConcatFromSequenceOp::InferTypes(Types inputs, std::span<ValueType> outputs) const {
  outputs[0] = {inputs[0].element};
  return ExpectSequenceFirst(inputs);
}

std::span<const OpRow> SequenceOps() { return kOps; }

}  // namespace tenon
