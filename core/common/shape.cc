#include "core/common/shape.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace tenon {

std::string ToString(std::span<const int64_t> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ","), "]");
}

std::string ToString(const ValueType& type) {
  std::string text(DataTypeName(type.element));
  if (type.is_map()) text = absl::StrCat("map(", type.key, ",", text, ")");
  if (type.sequence) text = absl::StrCat("sequence(", text, ")");
  if (type.optional) text = absl::StrCat("optional(", text, ")");
  return text;
}

absl::StatusOr<size_t> ByteSize(DataType type, const Dims& shape) {
  if (shape.overflowed()) return InvalidArgument("a tensor may have at most ", kMaxRank, " axes");
  int64_t bytes = BitsPerElement(type) / 8;
  if (bytes == 0) return NotImplemented("element type ", static_cast<int>(type), " is unsupported");
  bool empty = false;
  for (const int64_t dim : shape) {
    if (dim < 0) return InvalidArgument("shape ", shape, " has a negative dimension");
    if (dim == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(bytes, dim, &bytes) || bytes > kMaxTensorBytes) {
      return InvalidArgument("a ", type, " tensor of shape ", shape, " is over the 256 TiB limit");
    }
  }
  return empty ? 0 : bytes;
}

absl::StatusOr<int64_t> CheckedAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return InvalidArgument(a, " + ", b, " overflows");
  return sum;
}

absl::StatusOr<int64_t> CheckedMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return InvalidArgument(a, " x ", b, " overflows");
  return product;
}

absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    return InvalidArgument("axis ", axis, " is out of range for rank ", rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<Dims> BroadcastShapes(const Dims& a, const Dims& b) {
  const bool a_is_longer = a.size() >= b.size();
  Dims result = a_is_longer ? a : b;
  const Dims& shorter = a_is_longer ? b : a;
  for (int i = 0; i < shorter.size(); ++i) {
    int64_t& dim = result[result.size() - shorter.size() + i];
    if (dim == 1) {
      dim = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != dim) {
      return InvalidArgument("shapes ", a, " and ", b, " cannot be broadcast together");
    }
  }
  return result;
}

Dims DenseStrides(const Dims& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[i] = stride;
    stride *= shape[i];
  }
  return strides;
}

Dims BroadcastStrides(const Dims& shape, const Dims& strides, int rank) {
  Dims result = Dims::Filled(rank - shape.size(), 0);
  for (int i = 0; i < shape.size(); ++i) result.push_back(shape[i] == 1 ? 0 : strides[i]);
  return result;
}

}  // namespace tenon
