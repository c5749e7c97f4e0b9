// Vector routines that slide a window over [N,H,W,C] floats, with channels in the lanes.
#pragma once

#include <cstdint>

#include "core/ops/window.h"

namespace tenon::cpu {

// Some rows of the result, which are numbered through the batch.
struct ImageRows {
  const Window& window;
  int64_t channels;
  const float* input;  // The whole tensors.
  float* output;
  IndexRange rows;
};

struct ChannelsLastRoutines {
  // The filters are [taps, channels]. `bias` may be null.
  void (*depthwise)(const ImageRows& rows, const float* filters, const float* bias, bool rectify);
  void (*max_pool)(const ImageRows& rows);
  void (*average_pool)(const ImageRows& rows, bool count_include_pad);
};

// The best that this processor can run.
const ChannelsLastRoutines& ChooseChannelsLastRoutines();

}  // namespace tenon::cpu
