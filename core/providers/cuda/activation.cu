#include "core/providers/cuda/activation.h"
#include "core/providers/cuda/pack.cuh"
#include "core/providers/cuda/scalar.cuh"
#include "core/providers/cuda/types.cuh"

namespace tenon::cuda {
namespace {

// These are long, so a pack's elements share one copy of each.
[[gnu::noinline]] __device__ float Sin(float x) { return sinf(x); }
[[gnu::noinline]] __device__ float Cos(float x) { return cosf(x); }
[[gnu::noinline]] __device__ float ExpMinusOne(float x) { return expm1f(x); }
[[gnu::noinline]] __device__ float Softplus(float x) {
  return Max()(x, 0.0F) + log1pf(expf(-fabsf(x)));
}

__device__ float HardSigmoid(float x, float alpha, float beta) {
  return Min()(Max()(alpha * x + beta, 0.0F), 1.0F);
}

template <int kSize>
__device__ Pack<float, kSize> ApplyToFloats(const Unary& unary, const Pack<float, kSize>& xs) {
  const float alpha = unary.alpha;
  const float beta = unary.beta;
  switch (unary.function) {
    case UnaryFunction::kLeakyRelu:
      return Map([=](float x) { return x < 0 ? alpha * x : x; }, xs);
    case UnaryFunction::kSelu:
      return Map([=](float x) { return beta * (x < 0 ? alpha * ExpMinusOne(x) : x); }, xs);
    case UnaryFunction::kSigmoid:
      return Map([](float x) { return Sigmoid(x); }, xs);
    case UnaryFunction::kHardSigmoid:
      return Map([=](float x) { return HardSigmoid(x, alpha, beta); }, xs);
    case UnaryFunction::kHardSwish:
      return Map([=](float x) { return x * HardSigmoid(x, alpha, beta); }, xs);
    case UnaryFunction::kSoftplus:
      return Map([](float x) { return Softplus(x); }, xs);
    case UnaryFunction::kTanh:
      return Map([](float x) { return tanhf(x); }, xs);
    case UnaryFunction::kGelu:
      return Map([](float x) { return Gelu(x); }, xs);
    case UnaryFunction::kGeluTanh:
      return Map([](float x) { return GeluTanh(x); }, xs);
    case UnaryFunction::kErf:
      return Map([](float x) { return erff(x); }, xs);
    case UnaryFunction::kExp:
      return Map([](float x) { return expf(x); }, xs);
    case UnaryFunction::kLog:
      return Map([](float x) { return logf(x); }, xs);
    case UnaryFunction::kSqrt:
      return Map([](float x) { return sqrtf(x); }, xs);
    case UnaryFunction::kReciprocal:
      return Map([](float x) { return 1 / x; }, xs);
    case UnaryFunction::kSin:
      return Map([](float x) { return Sin(x); }, xs);
    case UnaryFunction::kCos:
      return Map([](float x) { return Cos(x); }, xs);
    case UnaryFunction::kFloor:
      return Map([](float x) { return floorf(x); }, xs);
    case UnaryFunction::kCeil:
      return Map([](float x) { return ceilf(x); }, xs);
    case UnaryFunction::kRound:
      return Map([](float x) { return rintf(x); }, xs);
    default:
      return xs;
  }
}

// The function is chosen at run time, once for each pack. Beside the wait for memory that costs
// nothing, and it leaves nvcc one kernel to compile for each type.
template <typename T, int kSize>
__device__ Pack<T, kSize> Apply(const Unary& unary, const Pack<T, kSize>& xs) {
  switch (unary.function) {
    case UnaryFunction::kAbs:
      return Map(Abs(), xs);
    case UnaryFunction::kNeg:
      return Map(Negate(), xs);
    case UnaryFunction::kSign:
      return Map([](T x) -> T { return x > 0 ? 1 : (x < 0 ? -1 : x); }, xs);
    case UnaryFunction::kRelu:
      return Map([](T x) -> T { return x < 0 ? 0 : x; }, xs);
    default:
      break;
  }
  if constexpr (std::is_same_v<T, float>) {
    return ApplyToFloats(unary, xs);
  } else {
    return xs;
  }
}

template <typename T>
__global__ void UnaryKernel(const __grid_constant__ WalkOf<2, T> walk, Unary unary, T* y,
                            const T* x) {
  ForEachPack(walk, [&](const auto& at) {
    at.Write(0, y, Convert<T>(Apply(unary, Convert<Wide<T>>(at.Read(1, x)))));
  });
}

// The functions that give bool.
template <typename T>
__global__ void TestKernel(const __grid_constant__ WalkOf<2, T> walk, Unary unary, bool* y,
                           const T* x) {
  const auto test = [&](float value) {
    if (unary.function == UnaryFunction::kNot) return value == 0;
    if (unary.function == UnaryFunction::kIsNaN) return value != value;
    return (value == INFINITY && unary.alpha != 0) || (value == -INFINITY && unary.beta != 0);
  };
  ForEachPack(walk,
              [&](const auto& at) { at.Write(0, y, Map(test, Convert<float>(at.Read(1, x)))); });
}

template <typename T>
__device__ Wide<T> ReadBound(const ClipBound& bound, Wide<T> unbounded) {
  if (bound.data != nullptr) return static_cast<Wide<T>>(*static_cast<const T*>(bound.data));
  return std::is_integral_v<T> ? unbounded : static_cast<Wide<T>>(bound.fallback);
}

template <typename T>
__global__ void ClipKernel(const __grid_constant__ WalkOf<2, T> walk, T* y, const T* x,
                           ClipBound low_bound, ClipBound high_bound) {
  const Wide<T> low = ReadBound<T>(low_bound, kLeast<Wide<T>>);
  const Wide<T> high = ReadBound<T>(high_bound, kGreatest<Wide<T>>);
  const auto clip = [&](T value) {
    return static_cast<T>(Min()(Max()(static_cast<Wide<T>>(value), low), high));
  };
  ForEachPack(walk, [&](const auto& at) { at.Write(0, y, Map(clip, at.Read(1, x))); });
}

__device__ float Gate(GateFunction function, float x, float other) {
  switch (function) {
    case GateFunction::kBiasGelu:
      return Gelu(x + other);
    case GateFunction::kBiasGeluTanh:
      return GeluTanh(x + other);
    case GateFunction::kQuickGelu:
      return x * Sigmoid(x * other);
    default:
      return x * Sigmoid(x) * other;
  }
}

template <typename T>
__global__ void GateKernel(const __grid_constant__ WalkOf<3, T> walk, GateFunction function, T* y,
                           const T* x, const T* other, float constant) {
  const auto gate = [&](T a, T b) {
    return static_cast<T>(
        Gate(function, static_cast<float>(a), other != nullptr ? static_cast<float>(b) : constant));
  };
  ForEachPack(walk, [&](const auto& at) {
    const auto values = at.Read(1, x);
    at.Write(0, y, Map(gate, values, other != nullptr ? at.Read(2, other) : values));
  });
}

}  // namespace

cudaError_t LaunchGate(cudaStream_t stream, GateFunction function, DataType type,
                       const Walk<3>& walk, void* y, const void* x, const void* other,
                       float constant) {
  return WithFloat(type, [&]<typename T>() {
    return LaunchOverPacks(GateKernel<T>, stream, walk, function, y, x, other, constant);
  });
}

cudaError_t LaunchUnary(cudaStream_t stream, const Unary& unary, const Walk<2>& walk, void* y,
                        const void* x) {
  const auto launch = [&](auto kernel) {
    return LaunchOverPacks(kernel, stream, walk, unary, y, x);
  };
  if (unary.function == UnaryFunction::kNot) return launch(TestKernel<uint8_t>);
  if (unary.function == UnaryFunction::kIsNaN || unary.function == UnaryFunction::kIsInf) {
    return WithFloat(unary.type, [&]<typename T>() { return launch(TestKernel<T>); });
  }
  return WithNumber(unary.type, [&]<typename T>() { return launch(UnaryKernel<T>); });
}

cudaError_t LaunchClip(cudaStream_t stream, DataType type, const Walk<2>& walk, void* y,
                       const void* x, ClipBound low, ClipBound high) {
  return WithNumber(type, [&]<typename T>() {
    return LaunchOverPacks(ClipKernel<T>, stream, walk, y, x, low, high);
  });
}

}  // namespace tenon::cuda
