#include "core/ops/op.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace tenon {

absl::Status Op::InferTypes(std::span<const ValueType> inputs, std::span<ValueType> outputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, i, {inputs[0].element}));
  }
  std::ranges::fill(outputs, inputs[0]);
  return absl::OkStatus();
}

ByBlock Op::InputsAlong(int axis, Args inputs, const Dims& output) const {
  if (traits_.aliasing == Aliasing::kReshape) return {0};
  if (!traits_.elementwise) return {};
  InputSet data;
  for (int i = 0; i < inputs.size(); ++i) {
    if (!traits_.value_inputs.contains(i) && !traits_.shape_inputs.contains(i)) data.insert(i);
  }
  return BroadcastAlong(axis, inputs, output, data);
}

ByBlock BroadcastAlong(int axis, Args inputs, const Dims& output, InputSet candidates) {
  if (inputs.size() > InputSet::kDistinct) return {};
  ByBlock cut;
  for (int i = 0; i < inputs.size(); ++i) {
    if (!inputs.has(i) || !candidates.contains(i)) continue;
    const Dims& shape = inputs[i].shape;
    const int64_t leading = shape.Product(0, axis + 1 + shape.size() - output.size());
    if (leading == 1) continue;
    if (leading != output.Product(0, axis + 1)) return {};
    cut.insert(i);
  }
  return cut;
}

absl::Status ExpectTensorOf(std::span<const ValueType> inputs, size_t position,
                            std::initializer_list<DataType> allowed) {
  if (position >= inputs.size() || inputs[position] == ValueType()) return absl::OkStatus();
  const ValueType& type = inputs[position];
  if (type.is_tensor() && std::ranges::count(allowed, type.element) > 0) return absl::OkStatus();
  return InvalidModel("input ", position, " is ", type, " but must be a tensor of ",
                      absl::StrJoin(allowed, " or "));
}

absl::StatusOr<Dims> ReadDims(const Tensor& input) {
  if (input.type != DataType::kInt64 && input.type != DataType::kInt32) {
    return InvalidModel("a list of dimensions or axes must hold integers, not ", input.type);
  }
  if (input.size() > kMaxRank) {
    return InvalidArgument("a tensor may have at most ", kMaxRank, " axes, not ", input.size());
  }
  Dims dims;
  for (int64_t i = 0; i < input.size(); ++i) {
    dims.push_back(input.type == DataType::kInt64 ? input.as<int64_t>()[i]
                                                  : input.as<int32_t>()[i]);
  }
  return dims;
}

}  // namespace tenon
