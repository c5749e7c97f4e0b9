// The small arguments that steer an operator which moves data: axes, pads, bounds, sizes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/ops/node_reader.h"
#include "core/ops/op.h"
#include "core/ops/type_class.h"

namespace tenon {

// A view of host integers of either width. Unlike Dims, it may be of any length.
class IntList {
 public:
  explicit IntList(std::span<const int64_t> values)
      : data_(values.data()), size_(std::ssize(values)), wide_(true) {}
  // `tensor` must be dense, and hold int32 or int64.
  explicit IntList(const Tensor& tensor)
      : data_(tensor.data), size_(tensor.size()), wide_(tensor.type == DataType::kInt64) {}

  int64_t size() const { return size_; }
  int64_t operator[](int64_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

 private:
  const void* data_;
  int64_t size_;
  bool wide_;
};

// A list that was an attribute in an operator's early versions, and is a value input since.
class IntListArgument {
 public:
  enum Presence { kOptional, kRequired };

  IntListArgument(NodeReader& node, std::string_view name, int position, Presence presence);

  // Nothing only for an optional list that the node leaves out.
  std::optional<IntList> Get(Args inputs) const;

 private:
  std::optional<std::vector<int64_t>> attribute_;
  int position_;
};

// Maps each axis to [0, rank). Fails if one is listed twice.
absl::StatusOr<Dims> NormalizeAxes(const IntList& axes, int64_t rank);

// The type rule of an operator that moves input 0 as its other inputs, all integers, direct.
absl::Status InferSteeredTypes(std::span<const ValueType> inputs, std::span<ValueType> outputs);

// Fails unless the input is omitted or a tensor of int32 or int64.
absl::Status ExpectIntegers(std::span<const ValueType> inputs, size_t position);

// Fails unless the input is omitted or has one element. Exporters write scalars of rank 1 too.
absl::Status ExpectScalar(Args inputs, int position, std::string_view name);

// Element `i` of a dense host tensor of any type.
double ReadNumber(const Tensor& tensor, int64_t i);

// The bytes of `value` as an element of `type`, in the low end of the result. It must fit.
uint64_t ElementBits(DataType type, double value);

// The element type that an attribute names, if the node has it.
std::optional<DataType> FindDataType(NodeReader& node, std::string_view name);

}  // namespace tenon
