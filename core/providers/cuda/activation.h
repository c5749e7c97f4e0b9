#pragma once

#include <cuda_runtime.h>

#include "core/ops/functions.h"
#include "core/providers/cuda/walk.h"
#include "tenon/data_type.h"

namespace tenon::cuda {

struct Unary {
  UnaryFunction function;
  DataType type;  // Of the input. Integers have only Abs, Neg, Sign and Relu.
  float alpha = 0;
  float beta = 0;
};

// `walk` is over y and x, which may be the same tensor.
cudaError_t LaunchUnary(cudaStream_t stream, const Unary& unary, const Walk<2>& walk, void* y,
                        const void* x);

// `walk` is over y, x and the other operand, either of which y may be. If that is null, `constant`
// stands for it.
cudaError_t LaunchGate(cudaStream_t stream, GateFunction function, DataType type,
                       const Walk<3>& walk, void* y, const void* x, const void* other,
                       float constant);

struct ClipBound {
  const void* data;  // One element of the tensor's type, or null.
  float fallback;    // What a null stands for. Integers then have no bound.
};

cudaError_t LaunchClip(cudaStream_t stream, DataType type, const Walk<2>& walk, void* y,
                       const void* x, ClipBound low, ClipBound high);

}  // namespace tenon::cuda
