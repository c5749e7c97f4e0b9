#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "tenon/data_type.h"

namespace tenon::cuda {

// Sets `count` elements of `width` bytes to the low end of `bits`.
cudaError_t LaunchFill(cudaStream_t stream, int width, void* y, int64_t count, uint64_t bits);

// Element i is start + i * delta.
template <typename Number>
struct Progression {
  Number start;
  Number delta;
};

// Floats are counted in double, and integers in int64.
cudaError_t LaunchRange(cudaStream_t stream, DataType type, void* y, int64_t count,
                        Progression<double> progression);
cudaError_t LaunchRange(cudaStream_t stream, DataType type, void* y, int64_t count,
                        Progression<int64_t> progression);

}  // namespace tenon::cuda
