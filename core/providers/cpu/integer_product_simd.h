// The vector routines under products of 8-bit integers.
//
// Processors multiply unsigned bytes by signed ones, four to a lane. Flipping the top bit of a byte
// turns int8 into uint8 or back, and moves a factor and its zero point alike. So activations are
// made unsigned and weights signed, whatever their types.
//
// Before VNNI, x86's instruction saturates unless the weights fit in seven bits, as quantisers
// arrange on request. Other weights are multiplied as 16-bit integers, a third slower. The sums are
// exact either way, modulo 2^32.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/ops/fused_activation.h"
#include "core/ops/window.h"

namespace tenon::cpu {

inline constexpr int64_t kWidestIntegerPanel = 32;
// Rows whose sums are finished at once: whole tiles of four rows or of six.
inline constexpr int64_t kBandRows = 12;

// What goes with one row of A.
struct RowTerms {
  int32_t sum;  // Of its elements, each less the zero point.
  int32_t zero;
  float scale;
  float bias;
};

// What goes with the columns of one panel of B.
struct ColumnTerms {
  std::array<int32_t, kWidestIntegerPanel> zeros;
  std::array<float, kWidestIntegerPanel> scales;
  std::array<float, kWidestIntegerPanel> biases;
};

// A panel of B holds the int32 sums of its columns, then bytes [ceil(k / 4), width, 4].
constexpr int64_t PanelBytes(int64_t k, int64_t width) { return (4 + RoundUp(k, 4)) * width; }

// Patches are gathered 16 at a time.
constexpr int64_t PatchStride(int64_t width) { return RoundUp(width, 16); }

// A staged row of A holds its bytes or, if it is wide, the even ones as int16 and then the odd
// ones.
constexpr int64_t StagedBytes(int64_t k, bool wide) { return RoundUp(k, 64) * (wide ? 2 : 1); }

// What becomes of the sums.
struct IntegerResult {
  enum class Kind { kSums, kFloats, kBytes };

  int64_t element_bytes() const { return kind == Kind::kBytes ? 1 : 4; }

  Kind kind;
  FusedActivation activation;
  float scale;  // These three are for bytes.
  int32_t zero;
  int32_t least;  // Of their type.
};

// C = (A - its zero points) * (B - its zero points), for one panel of B.
struct IntegerProduct {
  int64_t rows;
  int64_t columns;
  int64_t k;
  bool wide;
  const std::byte* a;
  const RowTerms* row_terms;
  const std::byte* b;
  const ColumnTerms* column_terms;
  IntegerResult result;
  std::byte* c;
  int64_t c_row_bytes;
};

// Part of a row-major matrix, whose bytes are to be flipped by `flip`.
struct ByteMatrix {
  const uint8_t* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  uint8_t flip;
};

// Consecutive channels of one image.
struct BytePlanes {
  const uint8_t* data;
  int64_t channels;
  uint8_t padding;
};

struct IntegerRoutines {
  int64_t panel_width;
  // Whether these weights must be multiplied as 16-bit integers.
  bool (*needs_width)(std::span<const uint8_t> weights, uint8_t flip);
  // Returns the sum of the flipped bytes.
  int32_t (*stage_row)(std::span<const uint8_t> row, uint8_t flip, bool wide, std::byte* out);
  // Fills a panel from `first_row` on, a multiple of four. Earlier rows must have been packed.
  void (*pack)(const ByteMatrix& matrix, int64_t first_row, std::byte* panel);
  // Writes a matrix [channels * taps, PatchStride] whose first columns are the patches of
  // these outputs.
  void (*gather_patches)(const Window& window, const BytePlanes& planes, IndexRange outputs,
                         uint8_t* patches);
  void (*multiply)(const IntegerProduct& product);
};

// The best that this processor can run, for weights in A or in B.
const IntegerRoutines& ChooseIntegerRoutines(bool weights_in_a);

}  // namespace tenon::cpu
