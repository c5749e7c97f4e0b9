#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/providers/cuda/walk.h"

namespace tenon::cuda {

// A dense stack of matrices, and which side of a diagonal to keep.
struct Triangle {
  int width = 0;  // Of an element, in bytes.
  bool upper = false;
  int64_t size = 0;  // Of the whole stack.
  Divisor rows;
  Divisor columns;
};

// `diagonal` is on the device. Null stands for the main one.
cudaError_t LaunchTrilu(cudaStream_t stream, const Triangle& triangle, void* y, const void* x,
                        const void* diagonal);

}  // namespace tenon::cuda
