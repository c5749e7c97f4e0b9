#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/providers/cuda/floats.h"

namespace tenon::cuda {

// y = a * b + bias, where b is [k,n] and lies as MatMulNBits has it. The rest are dense.
struct NBitsProduct {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int bits = 4;
  int block_shift = 0;  // A block has 2 to this power of elements, and at least 16.
  int64_t blocks = 0;   // In a column.
  Floats a;
  const uint8_t* b = nullptr;
  Floats scales;
  Floats zeros;  // If their type is uint8, they are packed. If absent, they are in the middle.
  int64_t zeros_per_column = 0;
  Floats bias;
  Floats y;
};

cudaError_t LaunchNBitsProduct(cudaStream_t stream, const NBitsProduct& product);

}  // namespace tenon::cuda
