// The transforms of Winograd's F(2x2, 3x3). A transformed 4x4 matrix has 16 points, and each point
// has a matrix product of its own: [filters, channels] x [channels, squares].
#pragma once

#include <cstdint>

namespace tenon::cpu {

inline constexpr int64_t kWinogradPoints = 16;
// Floats from one channel's transformed filters to the next's: kTileRows, rounded up to a vector.
inline constexpr int64_t kWinogradFilterStride = 8;

// Each writes or reads the 16 points `point_stride` apart. Buffers other than the filters are
// aligned as vectors, and hold whole panels.
struct WinogradRoutines {
  // From [channels, 9, kTileRows] to [channels, kWinogradFilterStride] at each point.
  void (*transform_filters)(const float* filters, int64_t channels, float* points,
                            int64_t point_stride);
  // From [channels, 16, width] to [channels, width] at each point, for the first `squares` columns.
  void (*transform_patches)(const float* patches, int64_t channels, int64_t width, int64_t squares,
                            float* points, int64_t point_stride);
  // From [squares] at each point to the squares' upper and lower rows, which it adds to.
  void (*add_outputs)(const float* points, int64_t point_stride, int64_t squares, float* upper,
                      float* lower);
};

// The best that this processor can run.
const WinogradRoutines& ChooseWinogradRoutines();

}  // namespace tenon::cpu
