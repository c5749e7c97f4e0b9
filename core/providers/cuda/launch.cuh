// How our kernels are launched, and how a thread finds its share of the work.
//
// Every kernel loops over its work in strides of the grid, so any number of blocks gives the same
// result.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/providers/cuda/walk.h"

namespace tenon::cuda {

inline constexpr int kBlockThreads = 256;

__host__ __device__ constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Grid {
  int64_t blocks;
  int threads = kBlockThreads;
  int layers = 1;  // Counted by blockIdx.y.
};

inline Grid GridOfThreads(int64_t threads) { return {CeilDiv(threads, kBlockThreads)}; }

// Unlike the <<<>>> syntax, this is plain C++ and returns the status of this very launch. Untyped
// addresses take the types of the kernel's parameters.
template <typename... Parameters, typename... Arguments>
cudaError_t Launch(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream,
                   const Arguments&... arguments) {
  constexpr int64_t kMaxBlocks = 1 << 20;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(grid.blocks < kMaxBlocks ? grid.blocks : kMaxBlocks, grid.layers);
  config.blockDim = dim3(grid.threads);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...);
}

// Calls `body(i)` for this thread's share of [0, count).
template <typename Body>
__device__ void ForEachIndex(int64_t count, Body body) {
  const uint32_t stride = gridDim.x * blockDim.x;
#pragma unroll 1
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) body(i);
}

struct Division {
  int64_t quotient;
  int64_t remainder;
};

// `n` is not negative.
__device__ inline Division Divide(int64_t n, const Divisor& divisor) {
  if (n >> 31 != 0) return {n / divisor.value, n % divisor.value};
  const auto low = static_cast<uint32_t>(n);
  const uint32_t quotient = (__umulhi(low, divisor.multiplier) + low) >> divisor.shift;
  return {quotient, low - quotient * static_cast<uint32_t>(divisor.value)};
}

template <int N>
struct Offsets {
  __device__ int64_t operator[](int operand) const { return values[operand]; }

  __device__ void Advance(const int64_t (&strides)[N], int64_t steps) {
    for (int k = 0; k < N; ++k) values[k] += steps * strides[k];
  }

  int64_t values[N];
};

template <int N>
__device__ Offsets<N> OffsetsAt(const Axes<N>& axes, int64_t position) {
  Offsets<N> offsets = {};
#pragma unroll 1
  for (int axis = axes.rank - 1; axis > 0; --axis) {
    const Division split = Divide(position, axes.extents[axis]);
    offsets.Advance(axes.strides[axis], split.remainder);
    position = split.quotient;
  }
  offsets.Advance(axes.strides[0], position);
  return offsets;
}

}  // namespace tenon::cuda
