// In all of these, y may be x.
#pragma once

#include <cuda_runtime.h>

#include "core/providers/cuda/walk.h"
#include "tenon/data_type.h"

namespace tenon::cuda {

// Along each row of `lines`, which serves both y and x.
cudaError_t LaunchSoftmax(cudaStream_t stream, DataType type, const Walk<1>& lines, bool log,
                          void* y, const void* x);

struct RowNormArguments {
  void* y;
  const void* x;
  bool centres;  // Whether the mean is subtracted.
  float epsilon;
  const void* scale;
  // Each of these may be null.
  const void* bias;
  float* mean;
  float* inverse_deviation;
  const void* skip;       // Added to x first. y may be this too.
  const void* skip_bias;  // One dense row, added with it.
  void* sum;              // Of those three.
};

// Normalises each row of `walk`, whose operands are the scale, the bias and the skip. The rest are
// dense.
cudaError_t LaunchRowNorm(cudaStream_t stream, DataType type, const Walk<3>& walk,
                          const RowNormArguments& arguments);

struct BatchNormParameters {
  DataType type;  // Either float or that of x.
  const void* scale;
  const void* bias;
  const void* mean;
  const void* variance;
  float epsilon;
};

// Operand 0 of `walk` serves y and x, and operand 1 all the parameters.
cudaError_t LaunchBatchNorm(cudaStream_t stream, DataType type, const Walk<2>& walk, void* y,
                            const void* x, const BatchNormParameters& parameters);

}  // namespace tenon::cuda
