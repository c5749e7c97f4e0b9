#include "core/ops/steering.h"

#include <algorithm>
#include <cstring>

#include "core/common/dispatch.h"
#include "core/common/tiny_types.h"

namespace tenon {

IntListArgument::IntListArgument(NodeReader& node, std::string_view name, int position,
                                 Presence presence)
    : attribute_(node.Find<std::vector<int64_t>>(name)), position_(position) {
  if (presence == kRequired && !attribute_ && !node.has_input(position)) {
    node.Fail(InvalidModel("\"", name, "\" is missing"));
  }
}

std::optional<IntList> IntListArgument::Get(Args inputs) const {
  if (inputs.has(position_)) return IntList(inputs[position_]);
  if (attribute_) return IntList(*attribute_);
  return std::nullopt;
}

absl::StatusOr<Dims> NormalizeAxes(const IntList& axes, int64_t rank) {
  if (rank > kMaxRank) {
    return InvalidArgument("a tensor may have at most ", kMaxRank, " axes, not ", rank);
  }
  Dims normalized;
  for (int64_t i = 0; i < axes.size(); ++i) {
    TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axes[i], rank));
    if (std::ranges::count(normalized, axis) > 0) {
      return InvalidArgument("axis ", axis, " is listed twice");
    }
    normalized.push_back(axis);
  }
  return normalized;
}

absl::Status InferSteeredTypes(std::span<const ValueType> inputs, std::span<ValueType> outputs) {
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, TypeClass::kAny));
  for (size_t i = 1; i < inputs.size(); ++i) TENON_RETURN_IF_ERROR(ExpectIntegers(inputs, i));
  std::ranges::fill(outputs, inputs[0]);
  return absl::OkStatus();
}

absl::Status ExpectIntegers(std::span<const ValueType> inputs, size_t position) {
  return ExpectTensorOf(inputs, position, {DataType::kInt64, DataType::kInt32});
}

absl::Status ExpectScalar(Args inputs, int position, std::string_view name) {
  if (!inputs.has(position) || inputs[position].size() == 1) return absl::OkStatus();
  return InvalidArgument(name, " must be a scalar but has shape ", inputs[position].shape);
}

double ReadNumber(const Tensor& tensor, int64_t i) {
  double number = 0;
  Dispatch(AllTypes(), tensor.type, [&]<typename T>() {
    number = hwy::ConvertScalarTo<double>(tensor.as<T>()[i]);
    return absl::OkStatus();
  }).IgnoreError();
  return number;
}

uint64_t ElementBits(DataType type, double value) {
  uint64_t bits = 0;
  Dispatch(AllTypes(), type, [&]<typename T>() {
    const T element = hwy::ConvertScalarTo<T>(value);
    std::memcpy(&bits, &element, sizeof(T));
    return absl::OkStatus();
  }).IgnoreError();
  return bits;
}

std::optional<DataType> FindDataType(NodeReader& node, std::string_view name) {
  const std::optional<int64_t> number = node.Find<int64_t>(name);
  if (!number) return std::nullopt;
  const auto type = static_cast<DataType>(*number);
  if (static_cast<int64_t>(type) != *number || BitsPerElement(type) == 0 || IsTiny(type) ||
      type == DataType::kString) {
    node.Fail(NotImplemented("element type ", *number, " (", type, ") is unsupported"));
  }
  return type;
}

}  // namespace tenon
