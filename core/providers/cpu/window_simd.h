// Vector routines that slide a window over planes of floats.
#pragma once

#include <cstdint>
#include <span>

#include "core/ops/window.h"

namespace tenon::cpu {

// The most planes that a PlaneBlock may hold.
inline constexpr int64_t kBlockPlanes = 8;

// Some outputs of some planes of an [N,C,...] tensor, whose planes are numbered through the batch.
struct PlaneBlock {
  const Window& window;
  std::span<const float> input;  // The whole tensors.
  float* output;
  IndexRange planes;
  IndexRange outputs;
};

struct WindowRoutines {
  // Packs part of the matrix that has a column for each output and a row for each channel and tap,
  // as Gemm::Packer does. The channels are the planes of `input` from `first_plane` on.
  void (*pack_patches)(const Window& window, std::span<const float> input, int64_t first_plane,
                       IndexRange rows, IndexRange columns, int64_t panel_width, float* panels);
  // Each plane has its own channel's filter and bias. `bias` may be null.
  void (*depthwise)(const PlaneBlock& block, int64_t channels, const float* filters,
                    const float* bias);
  void (*max_pool)(const PlaneBlock& block);
  void (*average_pool)(const PlaneBlock& block, bool count_include_pad);
  // For a window that is the whole plane, which must not be empty. They take planes of any size.
  float (*plane_max)(std::span<const float> plane);
  float (*plane_average)(std::span<const float> plane);
};

// Whether the routines can take this window: they number positions in 32 bits.
bool FitsWindowRoutines(const Window& window);

// The best that this processor can run.
const WindowRoutines& ChooseWindowRoutines();

}  // namespace tenon::cpu
