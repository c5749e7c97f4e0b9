// The vector routines under Gemm and Winograd.
//
// A packed matrix is cut into panels of consecutive columns, each stored row-major and padded with
// zeros to the full width. B is packed in panels of GemmRoutines::panel_width. A needs no packing;
// when it is packed all the same, its transpose is, in panels of kTileRows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/ops/fused_activation.h"
#include "tenon/data_type.h"

namespace tenon::cpu {

// Rows of C that are held in registers at once.
inline constexpr int64_t kTileRows = 6;

struct MatrixView {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  // The part from this element on.
  MatrixView From(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride), row_stride, column_stride};
  }
};

// Which factor is a weight: packed at load, and met in memory rather than in a cache.
enum class Weights { kNeither, kA, kB };

// The registers hold the sums of this many panels for so many rows.
constexpr int64_t PanelsAbreast(int64_t rows) {
  return std::clamp<int64_t>(kTileRows / rows, 1, 4);
}

// Whether memory sets the pace, so that several panels of weights are best read at once.
constexpr bool StreamsWeights(Weights weights, int64_t rows) {
  return weights == Weights::kB && PanelsAbreast(rows) > 1;
}

// C = activation(initial + bias + A * B), for as much of a product as fits in the second-level
// cache.
struct GemmBlock {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  MatrixView a;            // The first kTileRows rows.
  int64_t a_strip_stride;  // From those to the next.
  const float* b;          // Packed.
  int64_t b_panel_stride;
  MatrixView initial;  // Optional. Its column stride is 0 or 1. It may be C itself.
  MatrixView bias;     // Likewise, but only beside an `initial` whose column stride is 1.
  float* c;
  int64_t c_row_stride;
  FusedActivation activation;
  Weights weights;
  const float* next_weights;  // Optional: those with which the next block is likely to start.
};

struct GemmRoutines {
  int64_t lanes;  // A product is fastest if its columns are a multiple of this.
  int64_t panel_width;
  void (*multiply)(const GemmBlock& block);
  void (*pack)(MatrixView matrix, int64_t rows, int64_t columns, int64_t panel_width,
               int64_t panel_stride, float* panels);
  // The same for rows of float16 or bfloat16, into panels of this width that lie end to end.
  void (*pack_narrow)(DataType type, const void* matrix, int64_t row_stride, int64_t rows,
                      int64_t columns, float* panels);
  void (*activate)(FusedActivation activation, float* values, int64_t count);
  // C = X + Y. X has a column stride of 1 and may be C itself; Y's is 0 or 1.
  void (*add)(MatrixView x, MatrixView y, int64_t rows, int64_t columns, float* c,
              int64_t c_row_stride);
};

// The best that this processor can run.
const GemmRoutines& ChooseGemmRoutines();

}  // namespace tenon::cpu
