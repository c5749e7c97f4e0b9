#include "core/providers/cuda/generate.h"
#include "core/providers/cuda/pack.cuh"
#include "core/providers/cuda/scalar.cuh"
#include "core/providers/cuda/types.cuh"

namespace tenon::cuda {
namespace {

template <typename T>
__global__ void FillKernel(const __grid_constant__ WalkOf<1, T> walk, T* y, T value) {
  Pack<T, kPackSize<T>> pack;
  for (T& element : pack.values) element = value;
  ForEachPack(walk, [&](const auto& at) { at.Write(0, y, pack); });
}

template <typename T, typename Number>
__global__ void RangeKernel(T* y, int64_t count, Progression<Number> progression) {
  ForEachIndex(count, [&](int64_t i) {
    const Number distance = Multiply()(static_cast<Number>(i), progression.delta);
    y[i] = static_cast<T>(Add()(progression.start, distance));
  });
}

}  // namespace

cudaError_t LaunchFill(cudaStream_t stream, int width, void* y, int64_t count, uint64_t bits) {
  const Walk<1> walk = {.length = count, .steps = {1}};
  return WithWidth(
      width, [&]<typename T>() { return LaunchOverPacks(FillKernel<T>, stream, walk, y, bits); });
}

cudaError_t LaunchRange(cudaStream_t stream, DataType type, void* y, int64_t count,
                        Progression<double> progression) {
  return WithFloat(type, [&]<typename T>() {
    return Launch(RangeKernel<T, double>, GridOfThreads(count), stream, y, count, progression);
  });
}

cudaError_t LaunchRange(cudaStream_t stream, DataType type, void* y, int64_t count,
                        Progression<int64_t> progression) {
  return WithType<int32_t, int64_t>(type, [&]<typename T>() {
    return Launch(RangeKernel<T, int64_t>, GridOfThreads(count), stream, y, count, progression);
  });
}

}  // namespace tenon::cuda
