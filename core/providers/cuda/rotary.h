// The norm and the rotation of the heads of Q and K, in one launch.
#pragma once

#include <cuda_runtime.h>

#include "core/providers/cuda/fault.h"
#include "core/providers/cuda/floats.h"
#include "core/providers/cuda/walk.h"

namespace tenon::cuda {

// The heads of one output, which is dense and may be its input.
struct RotaryOperand {
  Axes<4> heads = {.count = 0};  // Over the input, cos, sin and the positions.
  int64_t element_stride = 1;    // Of the input.
  Floats input;
  Floats output;
  Floats scale;  // Absent if there is no norm.
  Floats bias;
};

struct RotaryTable : Floats {
  int64_t row_stride = 0;
  int64_t element_stride = 0;
};

struct Rotary {
  RotaryOperand operands[2];
  int64_t head_size = 0;
  int64_t pairs = 0;  // Elements past these pass through.
  bool interleaved = false;
  bool full_tables = false;
  bool normalizes = false;
  bool centres = false;  // Whether the norm subtracts the mean.
  float epsilon = 0;
  RotaryTable cos;
  RotaryTable sin;
  const int64_t* positions = nullptr;  // Optional. Each takes `rows_per_position` of `table_rows`.
  int64_t rows_per_position = 1;
  int64_t table_rows = 0;
  Fault* fault = nullptr;
};

cudaError_t LaunchRotary(cudaStream_t stream, const Rotary& rotary);

}  // namespace tenon::cuda
