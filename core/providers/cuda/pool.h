// MaxPool and AveragePool, on float, float16 and bfloat16. cuDNN's pooling is of no use for them:
// it has no dilations, no unequal pads and no indices.
//
// As on the CPU, a window that holds only padding has the average 0, the maximum -infinity and the
// index -1, and one that holds a NaN has that as its maximum.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/providers/cuda/walk.h"
#include "tenon/data_type.h"

namespace tenon::cuda {

// As WindowAxis.
struct PoolAxis {
  int64_t input;
  Divisor output;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t pad_begin;
  int64_t pad_end;
};

struct PoolPlan {
  DataType type;
  int64_t outputs;
  PoolAxis axes[3];  // Depth, height and width.
  bool count_include_pad;
  bool column_major_indices;
};

cudaError_t LaunchAveragePool(cudaStream_t stream, const PoolPlan& plan, void* y, const void* x);

// `indices` may be null.
cudaError_t LaunchMaxPool(cudaStream_t stream, const PoolPlan& plan, void* y, int64_t* indices,
                          const void* x);

}  // namespace tenon::cuda
