// Each family's table of CUDA kernels, defined in the file of that name. Those that call
// cuBLASLt and cuDNN are in libraries.h.
#pragma once

#include <span>

#include "core/framework/provider.h"

namespace tenon::cuda {

// Our own kernels. NAME.cc holds the Kernel classes. NAME.cu holds the device code and the
// launchers that NAME.h declares, and sees nothing of Abseil, which would slow nvcc down.
std::span<const KernelRow> ActivationKernels();
std::span<const KernelRow> ArithmeticKernels();
std::span<const KernelRow> AttentionKernels();
std::span<const KernelRow> CastKernels();
std::span<const KernelRow> GenerateKernels();
std::span<const KernelRow> IndexingKernels();
std::span<const KernelRow> LayoutKernels();
std::span<const KernelRow> NormalizationKernels();
std::span<const KernelRow> PoolKernels();
std::span<const KernelRow> QuantizedKernels();
std::span<const KernelRow> ReduceKernels();
std::span<const KernelRow> ReshapeKernels();
std::span<const KernelRow> RotaryKernels();

inline KernelTable OwnKernels() {
  return {ActivationKernels(), ArithmeticKernels(), AttentionKernels(), CastKernels(),
          GenerateKernels(),   IndexingKernels(),   LayoutKernels(),    NormalizationKernels(),
          PoolKernels(),       QuantizedKernels(),  ReduceKernels(),    ReshapeKernels(),
          RotaryKernels()};
}

}  // namespace tenon::cuda
