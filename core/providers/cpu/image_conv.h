#pragma once

#include "core/ops/window.h"

namespace tenon::cpu {

// One run of a convolution on [N,H,W,C]. Its window has the sizes that the method was scheduled
// for, but any padding.
struct ImageConv {
  const Window& window;
  const float* input;
  const float* filters;   // [taps * channels, filters], packed.
  const float* bias;      // Optional.
  const float* residual;  // Optional. May be the output.
  float* output;
};

}  // namespace tenon::cpu
