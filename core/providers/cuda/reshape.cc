#include "core/providers/cuda/kernels.h"

namespace tenon::cuda {

std::span<const KernelRow> ReshapeKernels() { return {}; }

}  // namespace tenon::cuda
