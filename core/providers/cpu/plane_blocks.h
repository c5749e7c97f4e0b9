#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/framework/kernel.h"
#include "core/providers/cpu/window_simd.h"

namespace tenon::cpu {

// Covers output 0 with calls of `body(block)`, on all threads. Input 0 must not be empty.
inline void ForEachPlaneBlock(const ComputeContext& context, const Window& window,
                              absl::FunctionRef<void(const PlaneBlock&)> body) {
  constexpr int64_t kTapsPerTask = 8192;  // In each plane of a block.
  constexpr int64_t kWidestVector = 16;
  const Tensor& x = context.inputs[0];
  const std::span<const float> input(x.as<float>(), x.size());
  const int64_t planes = x.shape[0] * x.shape[1];
  const int64_t outputs = window.output_size();
  const int64_t run = RoundUp(DivideRoundingUp(kTapsPerTask, window.taps()), kWidestVector);
  const int64_t runs = DivideRoundingUp(outputs, run);
  context.threads->ForRanges(DivideRoundingUp(planes, kBlockPlanes) * runs, run / outputs,
                             [&](int64_t begin, int64_t end, int /*worker*/) {
                               for (int64_t task = begin; task < end; ++task) {
                                 const int64_t plane = task / runs * kBlockPlanes;
                                 const int64_t output = task % runs * run;
                                 body({.window = window,
                                       .input = input,
                                       .output = context.outputs[0].as<float>(),
                                       .planes = {plane, std::min(plane + kBlockPlanes, planes)},
                                       .outputs = {output, std::min(output + run, outputs)}});
                               }
                             });
}

}  // namespace tenon::cpu
