// The vector routines under linear quantisation and MatMulInteger.
//
// The product multiplies pairs of 16-bit integers. The instruction that takes pairs of bytes on x86
// saturates, and so would not be exact.
#pragma once

#include <cstdint>

namespace tenon::cpu {

struct Interval {
  float low;
  float high;
};

struct Scaling {
  const float* scales;
  const float* zeros;
  int64_t stride;  // Of both: 0 or 1.
};

// C = A * (B - b_zeros) for one panel of B, modulo 2^32.
struct IntegerProduct {
  int64_t rows;
  int64_t columns;
  int64_t pairs;  // Half the depth, which is padded with zeros.
  const int16_t* a;
  const int32_t* a_sums;   // Of each row.
  const int8_t* b;         // [pairs, panel_width, 2]
  const int32_t* b_zeros;  // [panel_width]
  int32_t* c;
  int64_t c_row_stride;
};

struct Int8Routines {
  // The least interval that holds zero and the values, NaN aside.
  Interval (*range_with_zero)(const float* values, int64_t count);
  // These round halves to even, and take NaN to the lower limit.
  void (*quantize)(const Scaling& scaling, Interval limits, float* values, int64_t count);
  void (*quantize_to_bytes)(const float* values, int64_t count, float scale, float zero,
                            uint8_t* out);
  void (*dequantize)(const Scaling& scaling, float* values, int64_t count);

  int64_t panel_width;
  // out[i] = (bytes[i] ^ flip) - zero. Returns their sum.
  int32_t (*widen)(const uint8_t* bytes, int64_t count, uint8_t flip, int16_t zero, int16_t* out);
  void (*multiply)(const IntegerProduct& product);
};

// The best that this processor can run.
const Int8Routines& ChooseInt8Routines();

}  // namespace tenon::cpu
