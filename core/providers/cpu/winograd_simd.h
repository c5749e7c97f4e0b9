// The transforms of Winograd's F(2x2, 3x3), on [N,H,W,C]. A transformed 4x4 matrix has 16 points,
// and each point has a matrix product of its own: [squares, channels] x [channels, filters].
#pragma once

#include <cstdint>

#include "core/ops/window.h"

namespace tenon::cpu {

inline constexpr int64_t kWinogradPoints = 16;
// The most channels that are transformed at a time.
inline constexpr int64_t kWinogradChannels = 64;

// One matrix for each point. Its rows are aligned as vectors, and hold whole ones.
struct PointMatrices {
  float* data;
  int64_t row_stride;
  int64_t point_stride;
};

// Squares of 2x2 outputs, which are numbered through the batch, and some channels of their pixels.
struct Squares {
  const Window& window;
  IndexRange numbers;
  int64_t channels;
  int64_t pixel_stride;
};

// output = activation(bias + before + what the points give). `before` may be `output`.
struct SquareSums {
  const float* bias;    // Optional.
  const float* before;  // Optional.
  float* output;
  bool rectify;
};

struct WinogradRoutines {
  // From nine matrices [channels, points.row_stride] that lie `tap_stride` apart.
  void (*transform_filters)(const float* filters, int64_t tap_stride, int64_t channels,
                            PointMatrices points);
  void (*transform_patches)(const Squares& squares, const float* input, PointMatrices points);
  void (*add_outputs)(const Squares& squares, PointMatrices points, const SquareSums& sums);
};

// The best that this processor can run.
const WinogradRoutines& ChooseWinogradRoutines();

}  // namespace tenon::cpu
