#include "core/providers/cuda/kernels.h"

namespace tenon::cuda {

std::span<const KernelRow> ActivationKernels() { return {}; }

}  // namespace tenon::cuda
