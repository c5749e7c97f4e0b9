#include "core/ops/generate.h"

#include <algorithm>
#include <cmath>

#include "core/ops/registry.h"

namespace tenon {
namespace {

// Element i is input 0 + i * input 2.
class RangeOp final : public Op {
 public:
  explicit RangeOp(NodeReader& /*node*/) : Op({.value_inputs = {0, 1, 2}, .grows = true}) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    using enum DataType;
    TENON_RETURN_IF_ERROR(ExpectTensorOf(
        inputs, 0, {kFloat32, kFloat64, kFloat16, kBFloat16, kInt16, kInt32, kInt64}));
    return Op::InferTypes(inputs, outputs);
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 0, "start"));
    TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 1, "limit"));
    TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 2, "delta"));
    const double start = ReadNumber(inputs[0], 0);
    const double limit = ReadNumber(inputs[1], 0);
    const double delta = ReadNumber(inputs[2], 0);
    if (delta == 0) return InvalidArgument("delta is 0");
    // Rounding decides whether the last float is there. ONNX Runtime counts in double too.
    const double count = inputs[0].type == DataType::kInt64
                             ? CountExactly(*inputs[0].as<int64_t>(), *inputs[1].as<int64_t>(),
                                            *inputs[2].as<int64_t>())
                             : std::ceil((limit - start) / delta);
    if (std::isnan(count) || count > kMaxTensorBytes) {
      return InvalidArgument("the range from ", start, " to ", limit, " by ", delta,
                             " has too many elements");
    }
    outputs[0] = {static_cast<int64_t>(std::max(count, 0.0))};
    return absl::OkStatus();
  }

 private:
  // A double cannot hold every int64, though it holds every count that is allowed.
  static double CountExactly(int64_t start, int64_t limit, int64_t delta) {
    if (delta > 0 ? limit <= start : limit >= start) return 0;
    const auto apart = [](int64_t a, int64_t b) {
      return static_cast<uint64_t>(std::max(a, b)) - static_cast<uint64_t>(std::min(a, b));
    };
    const uint64_t count = (apart(start, limit) - 1) / apart(delta, 0) + 1;
    return static_cast<double>(count);
  }
};

constexpr OpRow kOps[] = {
    {"ConstantOfShape", {1, 1}, {1, 1}, New<ConstantOfShapeOp>},
    {"EyeLike", {1, 1}, {1, 1}, New<EyeLikeOp>},
    {"OneHot", {3, 3}, {1, 1}, New<OneHotOp>},
    {"Range", {3, 3}, {1, 1}, New<RangeOp>},
    {"Shape", {1, 1}, {1, 1}, New<ShapeOp, ShapeOp::kDimensions>},
    {"Size", {1, 1}, {1, 1}, New<ShapeOp, ShapeOp::kProduct>},
};

}  // namespace

ShapeOp::ShapeOp(NodeReader& node, Result result)
    : Op({.shape_inputs = {0}}),
      result_(result),
      start_(node.Int("start", 0)),
      end_(node.Int("end", kMaxRank)) {}

absl::Status ShapeOp::InferTypes(std::span<const ValueType> inputs,
                                 std::span<ValueType> outputs) const {
  outputs[0] = {DataType::kInt64};
  return ExpectTypeClass(inputs, 0, TypeClass::kAny);
}

absl::Status ShapeOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  if (result_ == kDimensions) outputs[0].push_back(Measure(inputs[0].shape).size());
  return absl::OkStatus();
}

Dims ShapeOp::Measure(const Dims& shape) const {
  if (result_ == kProduct) return {shape.Product()};
  const auto clamp = [rank = shape.size()](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  return shape.Slice(clamp(start_), std::max(clamp(start_), clamp(end_)));
}

ConstantOfShapeOp::ConstantOfShapeOp(NodeReader& node) : Op({.value_inputs = {0}, .grows = true}) {
  const ConstantPtr value = node.Find<ConstantPtr>("value").value_or(nullptr);
  if (value == nullptr) return;
  if (value->size() != 1) {
    node.Fail(InvalidModel("value must have one element but has shape ", value->shape()));
    return;
  }
  type_ = value->type();
  if (type_ == DataType::kString) node.Fail(InvalidModel("value cannot be a string"));
  node.Fail(value->Read(0, std::as_writable_bytes(std::span(&bits_, 1)).first(value->byte_size())));
}

absl::Status ConstantOfShapeOp::InferTypes(std::span<const ValueType> inputs,
                                           std::span<ValueType> outputs) const {
  outputs[0] = {type_};
  return ExpectIntegers(inputs, 0);
}

absl::Status ConstantOfShapeOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(outputs[0], ReadDims(inputs[0]));
  return absl::OkStatus();
}

EyeLikeOp::EyeLikeOp(NodeReader& node)
    : Op({.shape_inputs = {0}, .grows = true}),
      type_(FindDataType(node, "dtype")),
      k_(node.Int("k", 0)) {}

absl::Status EyeLikeOp::InferTypes(std::span<const ValueType> inputs,
                                   std::span<ValueType> outputs) const {
  outputs[0] = {type_.value_or(inputs[0].element)};
  return ExpectTypeClass(inputs, 0, TypeClass::kNumberOrBool);
}

absl::Status EyeLikeOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  if (inputs[0].rank() != 2) return InvalidArgument("shape ", inputs[0].shape, " is no matrix");
  outputs[0] = inputs[0].shape;
  return absl::OkStatus();
}

OneHotOp::OneHotOp(NodeReader& node)
    : Op({.value_inputs = {1}, .grows = true}),
      axis_(node.Int("axis", -1)),
      wraps_(node.opset() >= 11) {}

absl::Status OneHotOp::InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const {
  for (size_t i = 0; i < inputs.size(); ++i)
    TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, i, TypeClass::kNumberOrBool));
  outputs[0] = inputs[2];
  return absl::OkStatus();
}

absl::Status OneHotOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& indices = inputs[0].shape;
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, indices.size() + 1));
  TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 1, "depth"));
  const double depth = ReadNumber(inputs[1], 0);
  if (std::isnan(depth) || depth < 0 || depth > kMaxTensorBytes) {
    return InvalidArgument("depth ", depth, " is out of range");
  }
  if (inputs[2].size() != 2) {
    return InvalidArgument("values must be [off, on] but has shape ", inputs[2].shape);
  }
  outputs[0] = indices.Slice(0, axis);
  outputs[0].push_back(static_cast<int64_t>(depth));
  outputs[0].append(indices.Slice(axis, indices.size()));
  return absl::OkStatus();
}

std::span<const OpRow> GenerateOps() { return kOps; }

}  // namespace tenon
