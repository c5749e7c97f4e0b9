// Arithmetic on single elements that is defined for every argument: nothing here overflows a
// signed integer or traps.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/common/dispatch.h"

namespace tenon::cpu {

template <typename T>
concept NarrowFloat = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

// What an element is computed in: a type of its kind that holds it exactly.
template <typename T>
using Computed = std::conditional_t<
    NarrowFloat<T>, float,
    std::conditional_t<std::integral<T> && !std::same_as<T, uint64_t>, int64_t, T>>;

// What an element is read as. A file may hold any byte where a bool belongs.
template <typename T>
using Stored = std::conditional_t<std::same_as<T, bool>, uint8_t, T>;

// Converts as CastOp describes.
template <typename To, typename From>
To ConvertElement(From x) {
  if constexpr (NarrowFloat<From>) {
    return ConvertElement<To>(hwy::ConvertScalarTo<float>(x));
  } else if constexpr (std::same_as<To, Float16>) {
    return hwy::F16FromF64(static_cast<double>(x));
  } else if constexpr (std::same_as<To, BFloat16>) {
    return hwy::BF16FromF64(static_cast<double>(x));
  } else if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(x) ? 0 : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

// The rest take the Computed types.

template <typename T>
using Wrapping = std::conditional_t<std::integral<T>, uint64_t, T>;

template <typename T>
T Plus(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) + Wrapping<T>(b));
}
template <typename T>
T Minus(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) - Wrapping<T>(b));
}
template <typename T>
T Times(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) * Wrapping<T>(b));
}
template <typename T>
T Negated(T x) {
  return static_cast<T>(-Wrapping<T>(x));
}

template <typename T>
T Magnitude(T x) {
  if constexpr (std::floating_point<T>) return std::fabs(x);
  return x < T{0} ? Negated(x) : x;
}

template <typename T>
T Quotient(T a, T b) {
  if constexpr (std::integral<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return Negated(a);
  }
  return a / b;
}

// Has the sign of `a`.
template <typename T>
T Remainder(T a, T b) {
  if constexpr (std::integral<T>) {
    return b == 0 ? 0 : Minus(a, Times(Quotient(a, b), b));
  } else {
    return std::fmod(a, b);
  }
}

// Has the sign of `b`.
template <std::integral T>
T Modulo(T a, T b) {
  const T remainder = Remainder(a, b);
  return remainder != 0 && (remainder < T{0}) != (b < T{0}) ? remainder + b : remainder;
}

// Squares and cubes are products, so that a vector loop can give the same bits.
template <std::floating_point T>
T Power(T base, T exponent) {
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  return std::pow(base, exponent);
}

inline int64_t Power(int64_t base, int64_t exponent) {
  if (exponent < 0) base = Quotient<int64_t>(1, base);
  int64_t result = 1;
  for (auto bits = static_cast<uint64_t>(Magnitude(exponent)); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = Times(result, base);
    base = Times(base, base);
  }
  return result;
}

template <typename T>
T MaxOrNaN(T a, T b) {
  return a > b || std::isnan(a) ? a : b;
}
template <typename T>
T MinOrNaN(T a, T b) {
  return a < b || std::isnan(a) ? a : b;
}

}  // namespace tenon::cpu
