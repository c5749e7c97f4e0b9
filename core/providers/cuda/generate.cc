#include "core/providers/cuda/kernels.h"

namespace tenon::cuda {

std::span<const KernelRow> GenerateKernels() { return {}; }

}  // namespace tenon::cuda
