// From an element type known at run time to a C++ type.
#pragma once

#include <cstdint>

#include "core/common/shape.h"
#include "core/common/status.h"
#include "hwy/base.h"
#include "tenon/data_type.h"

namespace tenon {

using Float16 = hwy::float16_t;
using BFloat16 = hwy::bfloat16_t;
template <>
inline constexpr DataType kDataTypeOf<Float16> = DataType::kFloat16;
template <>
inline constexpr DataType kDataTypeOf<BFloat16> = DataType::kBFloat16;

template <typename... Ts>
struct TypeList {};

using FloatTypes = TypeList<float, double, Float16, BFloat16>;
using NumericTypes = TypeList<float, double, Float16, BFloat16, int8_t, int16_t, int32_t, int64_t,
                              uint8_t, uint16_t, uint32_t, uint64_t>;
using AllTypes = TypeList<float, double, Float16, BFloat16, int8_t, int16_t, int32_t, int64_t,
                          uint8_t, uint16_t, uint32_t, uint64_t, bool>;

// Calls `body`, a lambda of the form []<typename T>() that returns a Status or StatusOr, with the
// listed type that `type` names. Any other type is NotImplemented.
template <typename T, typename... Rest, typename Body>
auto Dispatch(TypeList<T, Rest...> /*types*/, DataType type, Body&& body)
    -> decltype(body.template operator()<T>()) {
  if (type == kDataTypeOf<T>) return body.template operator()<T>();
  if constexpr (sizeof...(Rest) > 0) {
    return Dispatch(TypeList<Rest...>(), type, body);
  } else {
    return NotImplemented("no kernel for ", type);
  }
}

// For operators that only move elements: T is the unsigned integer as wide as `type`.
template <typename Body>
auto DispatchOnWidth(DataType type, Body&& body) -> decltype(body.template operator()<uint8_t>()) {
  switch (BitsPerElement(type)) {
    case 8:
      return body.template operator()<uint8_t>();
    case 16:
      return body.template operator()<uint16_t>();
    case 32:
      return body.template operator()<uint32_t>();
    case 64:
      return body.template operator()<uint64_t>();
    default:
      return NotImplemented("no kernel for ", type);
  }
}

}  // namespace tenon
