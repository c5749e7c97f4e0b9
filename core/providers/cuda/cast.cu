#include "core/providers/cuda/cast.h"
#include "core/providers/cuda/pack.cuh"
#include "core/providers/cuda/scalar.cuh"
#include "core/providers/cuda/types.cuh"

namespace tenon::cuda {
namespace {

// Between float and a narrow float, which are the casts that models make in bulk.
template <typename To, typename From>
__global__ void FloatCastKernel(const __grid_constant__ WalkOf<2, float> walk, To* y,
                                const From* x) {
  ForEachPack(walk, [&](const auto& at) { at.Write(0, y, Convert<To>(at.Read(1, x))); });
}

// `From` is double or int64_t, one of which holds every value of each source type.
template <typename To, typename From>
__device__ To Narrow(From value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_same_v<From, double>) {
    if (value != value) return 0;
    if (value <= static_cast<double>(kLeast<To>)) return kLeast<To>;
    return value >= static_cast<double>(kGreatest<To>) ? kGreatest<To> : static_cast<To>(value);
  } else if constexpr (std::is_arithmetic_v<To>) {
    return static_cast<To>(value);
  } else {
    return static_cast<To>(static_cast<double>(value));  // By way of float it would round twice.
  }
}

// Element i of `data`, if `type` is one of Ts.
template <typename Value, typename... Ts>
__device__ bool TryRead(DataType type, const void* data, int64_t i, Value& value) {
  return ((type == kDataTypeOf<Ts> &&
           (value = static_cast<Wide<Ts>>(static_cast<const Ts*>(data)[i]), true)) ||
          ...);
}

template <typename... Ts, typename Value>
__device__ void WriteAsOneOf(DataType type, void* data, int64_t i, Value value) {
  ((type == kDataTypeOf<Ts> ? void(static_cast<Ts*>(data)[i] = Narrow<Ts>(value)) : void()), ...);
}

template <typename Value>
__device__ void Write(DataType type, void* data, int64_t i, Value value) {
  WriteAsOneOf<float, double, half, nv_bfloat16, bool, int8_t, int16_t, int32_t, int64_t, uint8_t,
               uint16_t, uint32_t, uint64_t>(type, data, i, value);
}

// One kernel for all the other pairs of types.
__global__ void AnyCastKernel(const __grid_constant__ PackedWalk<2, 1> walk, DataType to, void* y,
                              DataType from, const void* x) {
  ForEachPack(walk, [&](const auto& at) {
    double real = 0;
    if (TryRead<double, float, double, half, nv_bfloat16>(from, x, at.offset(1), real)) {
      Write(to, y, at.offset(0), real);
      return;
    }
    int64_t integer = 0;
    if (!TryRead<int64_t, int64_t, int32_t, int16_t, int8_t, uint32_t, uint16_t, uint8_t>(
            from, x, at.offset(1), integer)) {
      integer = static_cast<const uint8_t*>(x)[at.offset(1)] != 0;  // Only bool is left.
    }
    Write(to, y, at.offset(0), integer);
  });
}

bool IsNarrowFloat(DataType type) {
  return type == DataType::kFloat16 || type == DataType::kBFloat16;
}

}  // namespace

cudaError_t LaunchCast(cudaStream_t stream, const Walk<2>& walk, DataType to, void* y,
                       DataType from, const void* x) {
  if (from == DataType::kFloat32 && IsNarrowFloat(to)) {
    return WithType<half, nv_bfloat16>(to, [&]<typename T>() {
      return LaunchOverPacks(FloatCastKernel<T, float>, stream, walk, y, x);
    });
  }
  if (to == DataType::kFloat32 && IsNarrowFloat(from)) {
    return WithType<half, nv_bfloat16>(from, [&]<typename T>() {
      return LaunchOverPacks(FloatCastKernel<float, T>, stream, walk, y, x);
    });
  }
  return LaunchOverPacks(AnyCastKernel, stream, walk, to, y, from, x);
}

}  // namespace tenon::cuda
