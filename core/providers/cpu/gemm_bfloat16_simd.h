// Products of bfloat16 matrices by the processor's dot-product instructions, which sum in float and
// take denormals for zero.
//
// Two elements that are neighbours in depth make one 32-bit word. Gemm schedules and addresses
// those as if they were floats.
#pragma once

#include <cstdint>

#include "core/providers/cpu/gemm_simd.h"

namespace tenon::cpu {

struct BFloat16Routines {
  GemmRoutines gemm;  // It can only multiply, without an activation or a second bias.
  // Packs pairs of rows as a Gemm::Packer does. A last row without a partner gets zeros.
  void (*pack)(const uint16_t* matrix, int64_t row_stride, int64_t column_stride, int64_t rows,
               int64_t columns, float* panels);
};

// Null if this processor lacks the instructions.
const BFloat16Routines* ChooseBFloat16Routines();

}  // namespace tenon::cpu
