#include "core/ops/conv.h"

#include "core/ops/misfit.h"
#include "core/ops/registry.h"

namespace tenon {

ConvOp::ConvOp(NodeReader& node, bool fused)
    : Op({.in_place_inputs = {3}}),
      window_(node),
      groups_(node.Int("group", 1)),
      fused_(fused),
      activation_(fused ? ReadFusedActivation(node) : FusedActivation::kNone) {
  if (groups_ < 1) node.Fail(InvalidModel("group must be at least 1, not ", groups_));
}

absl::Status ConvOp::InferTypes(std::span<const ValueType> inputs,
                                std::span<ValueType> outputs) const {
  if (fused_) TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {DataType::kFloat32}));
  return Op::InferTypes(inputs, outputs);
}

absl::Status ConvOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const ConvGeometry conv, Geometry(inputs));
  outputs[0] = conv.window.OutputShape(conv.batch, conv.groups * conv.filters);
  if (inputs.has(3) && groups_ > 1) return InvalidArgument("groups cannot take a residual");
  if (inputs.has(3) && inputs[3].shape != outputs[0]) {
    return Misfit("the residual is ", inputs[3].shape, " but the convolution is ", outputs[0]);
  }
  return absl::OkStatus();
}

absl::StatusOr<ConvGeometry> ConvOp::Geometry(Args inputs) const {
  const Dims& x = inputs[0].shape;
  const Dims& w = inputs[1].shape;
  if (x.size() < 3 || x.size() != w.size()) {
    return InvalidArgument("input ", x, " and weights ", w, " must have one rank, of at least 3");
  }
  if (x[1] % groups_ != 0 || x[1] / groups_ != w[1]) {
    return InvalidArgument("input ", x, " has ", x[1], " channels, but weights ", w, " take ", w[1],
                           " for each of ", groups_, " group(s)");
  }
  if (w[0] % groups_ != 0) {
    return InvalidArgument(w[0], " filters cannot be split into ", groups_, " groups");
  }
  if (inputs.has(2) && inputs[2].shape != Dims{w[0]}) {
    return InvalidArgument("the bias has shape ", inputs[2].shape, ", not ", Dims{w[0]});
  }
  const Dims kernel = w.Slice(2, w.size());
  if (!window_.kernel_shape().empty() && window_.kernel_shape() != kernel) {
    return InvalidArgument("kernel_shape ", window_.kernel_shape(), " differs from weights ", w);
  }
  TENON_ASSIGN_OR_RETURN(const Window window, window_.Resolve(x, kernel));
  return ConvGeometry{x[0], groups_, w[1], w[0] / groups_, window};
}

std::span<const OpRow> ConvOps() {
  static constexpr OpRow kRows[] = {
      {"Conv", {2, 3}, {1, 1}, New<ConvOp, false>},
      {"tenon.FusedConv", {2, 4}, {1, 1}, New<ConvOp, true>},
  };
  return kRows;
}

}  // namespace tenon
