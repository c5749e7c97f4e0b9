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
