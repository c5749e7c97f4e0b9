// The groups of element types that mathematical operators accept.
#pragma once

#include <cstddef>
#include <span>

#include "core/common/status.h"
#include "tenon/data_type.h"

namespace tenon {

// kComparable adds strings. Only the last has the tiny types, which can be moved and cast but not
// computed with.
enum class TypeClass { kFloat, kInteger, kNumber, kBool, kNumberOrBool, kComparable, kAny };

constexpr bool IsFloatingPoint(DataType type) {
  return type == DataType::kFloat32 || type == DataType::kFloat64 || type == DataType::kFloat16 ||
         type == DataType::kBFloat16;
}

// Fails unless input `position` is omitted or a tensor of that class.
absl::Status ExpectTypeClass(std::span<const ValueType> inputs, size_t position, TypeClass types);

}  // namespace tenon
