// Stands in for the toolkit's header, so that the host compiler can build our .cu files and run
// them without a GPU. It has only what they use.
//
// Blocks run one after another, and each thread of a block is a fiber. A warp runs as far as it can
// before the next one starts, so a missing barrier gives a wrong result rather than a lucky one.
// This says nothing of speed, of streams, or of races between blocks.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <functional>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // One block runs at a time.

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInvalidConfiguration,
  cudaErrorLaunchFailure,
};
const char* cudaGetErrorString(cudaError_t error);

struct dim3 {
  explicit constexpr dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
  unsigned x;
  unsigned y;
};

inline dim3 gridDim;
inline dim3 blockDim;
inline dim3 blockIdx;
inline dim3 threadIdx;

// A stream runs each launch at once, in the way that it describes.
struct CUstream_st {
  bool reversed = false;      // Blocks, warps and lanes run from the last to the first.
  unsigned max_blocks = ~0U;  // A larger grid is cut down, so that its loops go round.
};
using cudaStream_t = CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim = dim3();
  dim3 blockDim = dim3();
  cudaStream_t stream = nullptr;
};

namespace tenon::shim {

cudaError_t RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);

// Waits for the whole warp, and returns what `lane` offered.
uint64_t Shuffle(uint64_t offer, unsigned lane);

}  // namespace tenon::shim

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return tenon::shim::RunGrid(*config, [&] { kernel(arguments...); });
}

void __syncthreads();

// The whole warp must take part, whatever the mask says.
template <typename T>
T __shfl_xor_sync(unsigned /*mask*/, T value, int lane_mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = tenon::shim::Shuffle(bits, (threadIdx.x ^ lane_mask) % 32);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline int atomicCAS(int* address, int expected, int desired) {
  const int old = *address;
  if (old == expected) *address = desired;
  return old;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t{a} * b) >> 32; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
// NOLINTEND(bugprone-reserved-identifier)
