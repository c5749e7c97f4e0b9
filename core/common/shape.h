// Checked arithmetic on shapes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/common/dims.h"
#include "core/common/status.h"
#include "tenon/data_type.h"

namespace tenon {

// 256 TiB: beyond any machine, and small enough that sums of sizes cannot overflow.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 48;

// "[2,128,384]".
std::string ToString(std::span<const int64_t> dims);
// "float", "sequence(float)", "optional(sequence(float))".
std::string ToString(const ValueType& type);

// The bytes of a dense tensor. Fails on too many dimensions, on a negative one, and when those
// that are not zero make more than kMaxTensorBytes, so that any partial product is safe.
absl::StatusOr<size_t> ByteSize(DataType type, const Dims& shape);

absl::StatusOr<int64_t> CheckedAdd(int64_t a, int64_t b);
absl::StatusOr<int64_t> CheckedMultiply(int64_t a, int64_t b);

// Maps an axis in [-rank, rank) to [0, rank).
absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank);

// NumPy's rule.
absl::StatusOr<Dims> BroadcastShapes(const Dims& a, const Dims& b);

// Row-major strides, in elements.
Dims DenseStrides(const Dims& shape);

// The strides that read a tensor as though it had been broadcast to `rank` dimensions.
Dims BroadcastStrides(const Dims& shape, const Dims& strides, int rank);

constexpr int64_t DivideRoundingUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) {
  return DivideRoundingUp(a, multiple) * multiple;
}

// Lets absl::StrCat print shapes and types.
template <typename Sink>
void AbslStringify(Sink& sink, const Dims& dims) {
  sink.Append(ToString(dims));
}
template <typename Sink>
void AbslStringify(Sink& sink, DataType type) {
  sink.Append(DataTypeName(type));
}
template <typename Sink>
void AbslStringify(Sink& sink, const ValueType& type) {
  sink.Append(ToString(type));
}

}  // namespace tenon
