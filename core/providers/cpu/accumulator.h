// Sums for the plain loops that serve every element type but float.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/common/dispatch.h"

namespace tenon::cpu {

// Narrow floats are summed in float. Integers wrap, which only unsigned ones may do.
template <typename T>
using Accumulator =
    std::conditional_t<std::is_integral_v<T>, uint64_t,
                       std::conditional_t<std::is_same_v<T, double>, double, float>>;

template <typename T>
Accumulator<T> ToAccumulator(T value) {
  return hwy::ConvertScalarTo<Accumulator<T>>(value);
}

}  // namespace tenon::cpu
