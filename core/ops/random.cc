#include "core/ops/random.h"

#include "core/ops/registry.h"
#include "core/ops/steering.h"

namespace tenon {

RandomOp::RandomOp(NodeReader& node, bool is_normal)
    : Op({.shape_inputs = {0}, .grows = true, .random = true}),
      is_normal(is_normal),
      offset(node.Float(is_normal ? "mean" : "low", 0)),
      scale(is_normal ? node.Float("scale", 1) : node.Float("high", 1) - offset),
      seed(node.Find<float>("seed")),
      type_(FindDataType(node, "dtype")) {
  if (!node.has_input(0)) shape_ = Dims(node.Require<std::vector<int64_t>>("shape"));
}

absl::Status RandomOp::InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const {
  outputs[0] = {type_.value_or(inputs.empty() ? DataType::kFloat32 : inputs[0].element)};
  if (!IsFloatingPoint(outputs[0].element))
    return InvalidModel("random numbers cannot be ", outputs[0]);
  return ExpectTypeClass(inputs, 0, TypeClass::kAny);
}

absl::Status RandomOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs.has(0) ? inputs[0].shape : shape_;
  return absl::OkStatus();
}

std::span<const OpRow> RandomOps() {
  static constexpr OpRow kRows[] = {
      {"RandomNormal", {0, 0}, {1, 1}, New<RandomOp, true>},
      {"RandomNormalLike", {1, 1}, {1, 1}, New<RandomOp, true>},
      {"RandomUniform", {0, 0}, {1, 1}, New<RandomOp, false>},
      {"RandomUniformLike", {1, 1}, {1, 1}, New<RandomOp, false>},
  };
  return kRows;
}

}  // namespace tenon
