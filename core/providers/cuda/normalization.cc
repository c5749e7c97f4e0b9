#include "core/providers/cuda/kernels.h"

namespace tenon::cuda {

std::span<const KernelRow> NormalizationKernels() { return {}; }

}  // namespace tenon::cuda
