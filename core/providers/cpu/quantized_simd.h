// The vector routines under linear quantisation.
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

// Of uint8. An int8 is the one whose top bit is flipped.
struct ByteScaling {
  float scale;
  float zero;
  uint8_t flip = 0;
};

struct ByteTerm {
  const uint8_t* bytes;
  int64_t stride;  // 0 or 1.
  ByteScaling scaling;
};

struct Int8Routines {
  // The least interval that holds zero and the values, NaN aside.
  Interval (*range_with_zero)(const float* values, int64_t count);
  // Quantising rounds halves to even, and takes NaN to the lower limit.
  void (*quantize)(const Scaling& scaling, Interval limits, float* values, int64_t count);
  void (*dequantize)(const Scaling& scaling, float* values, int64_t count);
  void (*quantize_to_bytes)(const float* values, int64_t count, ByteScaling scaling, uint8_t* out);
  void (*dequantize_bytes)(const uint8_t* bytes, int64_t count, ByteScaling scaling, float* out);
  void (*add_bytes)(ByteTerm a, ByteTerm b, int64_t count, ByteScaling scaling, uint8_t* out);
};

// The best that this processor can run.
const Int8Routines& ChooseInt8Routines();

}  // namespace tenon::cpu
