#include "core/providers/cuda/layout.h"
#include "core/providers/cuda/pack.cuh"

namespace tenon::cuda {
namespace {

template <typename T>
__global__ void TriluKernel(Triangle triangle, T* y, const T* x, const int64_t* diagonal) {
  const int64_t k = diagonal != nullptr ? *diagonal : 0;
  ForEachIndex(triangle.size, [&](int64_t i) {
    const Division across = Divide(i, triangle.columns);
    const int64_t distance = across.remainder - Divide(across.quotient, triangle.rows).remainder;
    y[i] = (triangle.upper ? distance >= k : distance <= k) ? x[i] : 0;
  });
}

}  // namespace

cudaError_t LaunchTrilu(cudaStream_t stream, const Triangle& triangle, void* y, const void* x,
                        const void* diagonal) {
  return WithWidth(triangle.width, [&]<typename T>() {
    return Launch(TriluKernel<T>, GridOfThreads(triangle.size), stream, triangle, y, x, diagonal);
  });
}

}  // namespace tenon::cuda
