#pragma once

#include <cuda_runtime.h>

#include "core/providers/cuda/walk.h"
#include "tenon/data_type.h"

namespace tenon::cuda {

// From any type but uint64 to any type. `walk` is over y and x.
cudaError_t LaunchCast(cudaStream_t stream, const Walk<2>& walk, DataType to, void* y,
                       DataType from, const void* x);

}  // namespace tenon::cuda
