// What remains to be done to a product or a convolution after the library's call.
#pragma once

#include <cuda_runtime.h>

#include <optional>

#include "core/ops/functions.h"
#include "core/providers/cuda/walk.h"
#include "tenon/data_type.h"

namespace tenon::cuda {

// Y = activation(Y + scale * C), in place.
struct Epilogue {
  DataType type = DataType::kFloat32;  // Float, float16 or bfloat16.
  Walk<2> walk;                        // Y, which is dense, and C.
  bool adds = false;                   // If not, C is not read.
  float scale = 1;
  std::optional<UnaryFunction> activation;
};

// Queues nothing if there is nothing to do.
cudaError_t LaunchEpilogue(cudaStream_t stream, const Epilogue& epilogue, void* y, const void* c);

}  // namespace tenon::cuda
