#include "core/providers/cuda/kernels.h"

namespace tenon::cuda {

std::span<const KernelRow> CastKernels() { return {}; }

}  // namespace tenon::cuda
