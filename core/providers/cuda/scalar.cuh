// Arithmetic on single values that several families share. Integers wrap, and NaN wins.
#pragma once

#include <cuda_runtime.h>

#include <limits>
#include <type_traits>

namespace tenon::cuda {

// The type in which T overflows without undefined behaviour.
template <typename T>
using Wrapping =
    std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

// The ends of T's range, which for a float are infinite.
template <typename T>
inline constexpr T kGreatest =
    std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity()
                                         : std::numeric_limits<T>::max();
template <typename T>
inline constexpr T kLeast =
    std::numeric_limits<T>::has_infinity ? -kGreatest<T> : std::numeric_limits<T>::lowest();

struct Add {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b);
  }
};

struct Subtract {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b);
  }
};

struct Multiply {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b);
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a > b || a != a ? a : b;
  }
};

struct Min {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a < b || a != a ? a : b;
  }
};

struct Negate {
  template <typename T>
  __device__ T operator()(T x) const {
    return -static_cast<Wrapping<T>>(x);
  }
};

struct Abs {
  __device__ float operator()(float x) const { return fabsf(x); }
  template <typename T>
  __device__ T operator()(T x) const {
    return x < 0 ? Negate()(x) : x;
  }
};

// The quick division is within 2 ulp, and gives 0 for a divisor above 2^126, as it should here.
__device__ inline float Sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }

// Both forms of GELU are zero from here down. Going no lower keeps -inf from giving -inf * 0.
inline constexpr float kGeluFloor = -20;

__device__ inline float Gelu(float x) {
  x = Max()(x, kGeluFloor);
  return 0.5F * x * (1 + erff(x * 0.70710678F));
}

// (1 + tanh(u)) / 2 is Sigmoid(2u), and u is sqrt(2 / pi) (x + 0.044715 x^3).
__device__ inline float GeluTanh(float x) {
  x = Max()(x, kGeluFloor);
  return x * Sigmoid(x * (1.59576912F + 0.07135482F * x * x));
}

}  // namespace tenon::cuda
