#include "core/ops/reduce.h"

#include "core/ops/registry.h"
#include "core/ops/type_class.h"

namespace tenon {

using enum Reduction;

ReduceOp::ReduceOp(NodeReader& node, Reduction reduction)
    : Op({.value_inputs = {1}}),
      reduction_(reduction),
      axes_(gives_index() ? Dims{node.Int("axis", 0)} : node.Ints("axes").value_or(Dims())),
      keep_dims_(node.Flag("keepdims", true)),
      noop_with_empty_axes_(node.Flag("noop_with_empty_axes", false)),
      select_last_index_(node.Flag("select_last_index", false)) {}

absl::StatusOr<AxisSet> ReduceOp::Axes(Args inputs) const {
  Dims listed = axes_;
  if (inputs.has(1)) {
    TENON_ASSIGN_OR_RETURN(listed, ReadDims(inputs[1]));
  }
  const int rank = inputs[0].rank();
  if (listed.empty() && !noop_with_empty_axes_) return AxisSet((1U << rank) - 1);
  AxisSet axes;
  for (const int64_t entry : listed) {
    TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(entry, rank));
    axes.set(axis);
  }
  return axes;
}

absl::Status ReduceOp::InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const {
  const bool takes_bool = reduction_ == kMax || reduction_ == kMin;
  TENON_RETURN_IF_ERROR(
      ExpectTypeClass(inputs, 0, takes_bool ? TypeClass::kNumberOrBool : TypeClass::kNumber));
  outputs[0] = gives_index() ? ValueType{DataType::kInt64} : inputs[0];
  return ExpectTensorOf(inputs, 1, {DataType::kInt64});
}

absl::Status ReduceOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const AxisSet axes, Axes(inputs));
  const Dims& shape = inputs[0].shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!axes[axis]) {
      outputs[0].push_back(shape[axis]);
    } else if (gives_index() && shape[axis] == 0) {
      return InvalidArgument("axis ", axis, " of ", shape, " is empty, so it has no extreme");
    } else if (keep_dims_) {
      outputs[0].push_back(1);
    }
  }
  return absl::OkStatus();
}

CumSumOp::CumSumOp(NodeReader& node)
    : Op({.value_inputs = {1}, .in_place_inputs = {0}}),
      exclusive_(node.Flag("exclusive", false)),
      reverse_(node.Flag("reverse", false)) {}

absl::StatusOr<AxisSplit> CumSumOp::Split(Args inputs) {
  if (inputs[1].size() != 1) {
    return InvalidArgument("the axis must be a scalar, not of shape ", inputs[1].shape);
  }
  TENON_ASSIGN_OR_RETURN(const Dims listed, ReadDims(inputs[1]));
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(listed[0], inputs[0].rank()));
  return AxisSplit::Of(inputs[0].shape, axis, axis + 1);
}

absl::Status CumSumOp::InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, TypeClass::kNumber));
  outputs[0] = inputs[0];
  return ExpectTensorOf(inputs, 1, {DataType::kInt32, DataType::kInt64});
}

absl::Status CumSumOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  return Split(inputs).status();
}

std::span<const OpRow> ReduceOps() {
  static constexpr OpRow kRows[] = {
      {"ArgMax", {1, 1}, {1, 1}, New<ReduceOp, kArgMax>},
      {"ArgMin", {1, 1}, {1, 1}, New<ReduceOp, kArgMin>},
      {"CumProd", {2, 2}, {1, 1}, New<CumSumOp>},
      {"CumSum", {2, 2}, {1, 1}, New<CumSumOp>},
      {"ReduceL1", {1, 2}, {1, 1}, New<ReduceOp, kL1>},
      {"ReduceL2", {1, 2}, {1, 1}, New<ReduceOp, kL2>},
      {"ReduceLogSum", {1, 2}, {1, 1}, New<ReduceOp, kLogSum>},
      {"ReduceLogSumExp", {1, 2}, {1, 1}, New<ReduceOp, kLogSumExp>},
      {"ReduceMax", {1, 2}, {1, 1}, New<ReduceOp, kMax>},
      {"ReduceMean", {1, 2}, {1, 1}, New<ReduceOp, kMean>},
      {"ReduceMin", {1, 2}, {1, 1}, New<ReduceOp, kMin>},
      {"ReduceProd", {1, 2}, {1, 1}, New<ReduceOp, kProd>},
      {"ReduceSum", {1, 2}, {1, 1}, New<ReduceOp, kSum>},
      {"ReduceSumSquare", {1, 2}, {1, 1}, New<ReduceOp, kSumSquare>},
  };
  return kRows;
}

}  // namespace tenon
