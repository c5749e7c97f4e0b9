#include "core/ops/gate.h"

#include "core/ops/misfit.h"

namespace tenon {

GateOp::GateOp(NodeReader& node, GateFunction function)
    : Op({.in_place_inputs = {0, 1}, .elementwise = true}),
      function_(function),
      constant_(function == GateFunction::kQuickGelu ? node.Float("alpha", 1.702F) : 0) {}

absl::Status GateOp::InferTypes(std::span<const ValueType> inputs,
                                std::span<ValueType> outputs) const {
  using enum DataType;
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {kFloat32, kFloat16, kBFloat16}));
  return Op::InferTypes(inputs, outputs);
}

absl::Status GateOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& shape = outputs[0] = inputs[0].shape;
  if (!inputs.has(1)) return absl::OkStatus();
  const Dims& other = inputs[1].shape;
  if (function_ == GateFunction::kGatedSilu) {
    if (other != shape) return Misfit("gate is ", shape, " but up is ", other);
  } else if (shape.empty() || other != Dims{shape.back()}) {
    return InvalidArgument("a bias of shape ", other, " does not suit the last axis of ", shape);
  }
  return absl::OkStatus();
}

}  // namespace tenon
