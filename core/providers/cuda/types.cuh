// From an element type known at run time to the type that device code stores it as.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "tenon/data_type.h"

namespace tenon {

template <>
inline constexpr DataType kDataTypeOf<half> = DataType::kFloat16;
template <>
inline constexpr DataType kDataTypeOf<nv_bfloat16> = DataType::kBFloat16;

namespace cuda {

// What T is computed in.
template <typename T>
using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

// Calls `body`, a lambda of the form []<typename T>(), with the listed type that `type` names.
template <typename T, typename... Rest, typename Body>
cudaError_t WithType(DataType type, Body body) {
  if (type == kDataTypeOf<T>) return body.template operator()<T>();
  if constexpr (sizeof...(Rest) > 0) {
    return WithType<Rest...>(type, body);
  } else {
    return cudaErrorInvalidValue;
  }
}

// The types that IsFloat accepts.
template <typename Body>
cudaError_t WithFloat(DataType type, Body body) {
  return WithType<float, half, nv_bfloat16>(type, body);
}

// The types that IsNumber accepts.
template <typename Body>
cudaError_t WithNumber(DataType type, Body body) {
  return WithType<float, half, nv_bfloat16, int32_t, int64_t>(type, body);
}

}  // namespace cuda
}  // namespace tenon
