#pragma once

#include <cuda_runtime.h>

#include "core/ops/functions.h"
#include "core/providers/cuda/walk.h"
#include "tenon/data_type.h"

namespace tenon::cuda {

// `a` and `b` are both of `type`, and `walk` is over y, a and b. There is no kMean, and no kPow of
// integers.
cudaError_t LaunchBinary(cudaStream_t stream, BinaryFunction function, DataType type,
                         const Walk<3>& walk, void* y, const void* a, const void* b);

// Elements are `width` bytes wide, and `walk` is over y, the condition, a and b.
cudaError_t LaunchWhere(cudaStream_t stream, int width, const Walk<4>& walk, void* y,
                        const void* condition, const void* a, const void* b);

}  // namespace tenon::cuda
