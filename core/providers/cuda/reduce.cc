#include "core/providers/cuda/kernels.h"

namespace tenon::cuda {

std::span<const KernelRow> ReduceKernels() { return {}; }

}  // namespace tenon::cuda
