// The vector routines under MatMulNBits.
//
// The matrix is cut into panels of consecutive columns. Each column keeps the 32-bit words that the
// file gave it, and a vector holds one word of each. So every lane sums for a column of its own,
// and nothing is ever added across lanes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/ops/quantized.h"

namespace tenon::cpu {

// A panel holds words [column_bytes / 4, width], then float scales [blocks, width], then zero
// points [blocks, width] if there are any. Columns past the matrix's last are zeros.
struct NBitsLayout {
  enum class Zeros { kImplied, kBytes, kFloats };

  NBitsLayout(const NBitsMatrix& matrix, Zeros zeros, int64_t width);

  NBitsMatrix matrix;
  Zeros zeros;
  int64_t width;
  int64_t scales_offset;
  int64_t zeros_offset;
  int64_t panel_bytes;

  // Rows of A are padded with zeros to whole groups. A group lies within one block, and is short
  // enough for sums of 4-bit by 8-bit products to stay in 16 bits.
  int64_t group_size;
  int64_t groups;
  int64_t quantized_row_bytes;
};

// C = bias + A * panel.
struct NBitsProduct {
  int64_t rows;
  int64_t columns;
  const std::byte* a;  // Padded rows of floats, or quantised ones.
  const std::byte* panel;
  int64_t lookahead;  // How many bytes further to fetch meanwhile.
  const float* bias;  // Optional.
  float* c;
  int64_t c_row_stride;
};

struct NBitsRoutines {
  int64_t panel_width;
  // Makes [words, panel_width] of `columns` runs of 32-bit words that lie end to end.
  void (*transpose)(const std::byte* from, int64_t words, int64_t columns, std::byte* to);

  // Rounds each group of a padded row to int8, under a scale of its own.
  void (*quantize_row)(const NBitsLayout& layout, const float* row, std::byte* out);
  void (*multiply_quantized)(const NBitsLayout& layout, const NBitsProduct& product);
  // Decodes the panel anew for each row.
  void (*multiply_floats)(const NBitsLayout& layout, const NBitsProduct& product);
  // Rows [begin, end) of a panel. `block_of_row` is optional.
  void (*dequantize)(const NBitsLayout& layout, const std::byte* panel, const int32_t* block_of_row,
                     int64_t begin, int64_t end, float* out, int64_t out_row_stride);
};

// The best that this processor can run.
const NBitsRoutines& ChooseNBitsRoutines(int bits);

}  // namespace tenon::cpu
