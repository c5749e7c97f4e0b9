// What the Kernel classes share when they are made and prepared.
#pragma once

#include <cstddef>

#include "core/common/loop_nest.h"
#include "core/common/tensor.h"
#include "core/providers/cuda/walk.h"

namespace tenon::cuda {

static_assert(kMaxAxes == kMaxRank);

// The walk of operands with these strides over `shape`, in as few axes as they allow.
template <typename... Strides>
Walk<sizeof...(Strides)> MakeWalk(const Dims& shape, const Strides&... strides) {
  constexpr size_t kOperands = sizeof...(Strides);
  const LoopNest<kOperands> nest(shape, {strides...});
  Walk<kOperands> walk;
  for (int axis = 0; axis < nest.shape().size(); ++axis) {
    int64_t steps[kOperands];
    for (size_t k = 0; k < kOperands; ++k) steps[k] = nest.strides(k)[axis];
    walk.Append(nest.shape()[axis], steps);
  }
  return walk;
}

// The walk over `output` and the inputs that are broadcast to its shape.
template <typename... Inputs>
auto BroadcastWalk(const Tensor& output, const Inputs&... inputs) {
  return MakeWalk(output.shape, output.strides,
                  BroadcastStrides(inputs.shape, inputs.strides, output.rank())...);
}

}  // namespace tenon::cuda
