// The vector routines under products of 8-bit integers.
//
// They multiply pairs of 16-bit integers. The instruction that takes pairs of bytes on x86
// saturates, and so would not be exact.
//
// Flipping the top bit of a byte turns int8 into uint8 or back, and moves a factor and its zero
// point alike. So one routine serves all types: A as unsigned, B as signed, and bytes of C as
// unsigned.
#pragma once

#include <array>
#include <cstdint>

#include "core/ops/fused_activation.h"
#include "core/ops/window.h"

namespace tenon::cpu {

inline constexpr int64_t kWidestIntegerPanel = 32;

// What goes with one row of A.
struct RowTerms {
  int32_t sum;  // Of its elements, less their zero point.
  float scale;
  float bias;
};

// What goes with the columns of one panel of B.
struct ColumnTerms {
  std::array<int32_t, kWidestIntegerPanel> zeros;
  std::array<float, kWidestIntegerPanel> scales;
  std::array<float, kWidestIntegerPanel> biases;
};

// What becomes of the sums.
struct IntegerResult {
  enum class Kind { kSums, kFloats, kBytes };

  int64_t element_bytes() const { return kind == Kind::kBytes ? 1 : 4; }

  Kind kind;
  FusedActivation activation;
  float scale;  // These three are for bytes.
  float zero;
  uint8_t flip;
};

// C = A * (B - zeros) for one panel of B. The sums are modulo 2^32.
struct IntegerProduct {
  int64_t rows;
  int64_t columns;
  int64_t depth;     // Padded with a zero to be even.
  const int16_t* a;  // Less its zero points.
  const RowTerms* row_terms;
  const int8_t* b;  // [depth / 2, panel_width, 2]
  const ColumnTerms* column_terms;
  IntegerResult result;
  std::byte* c;
  int64_t c_row_bytes;
};

// Consecutive channels of one image.
struct BytePlanes {
  const uint8_t* data;
  int64_t channels;
  uint8_t padding;
};

struct IntegerRoutines {
  int64_t panel_width;
  // out[i] = (bytes[i] ^ flip) - zero. Returns their sum.
  int32_t (*widen)(const uint8_t* bytes, int64_t count, uint8_t flip, int16_t zero, int16_t* out);
  // Makes a panel of at most panel_width columns of a row-major matrix.
  void (*pack)(const uint8_t* matrix, int64_t row_stride, int64_t rows, int64_t columns,
               uint8_t flip, int8_t* panel);
  // Writes a matrix [channels * taps, kWidestIntegerPanel] whose first columns are the patches of
  // these outputs.
  void (*gather_patches)(const Window& window, const BytePlanes& planes, IndexRange outputs,
                         uint8_t* patches);
  void (*multiply)(const IntegerProduct& product);
};

// The best that this processor can run.
const IntegerRoutines& ChooseIntegerRoutines();

}  // namespace tenon::cpu
