#include "core/providers/cuda/kernels.h"

namespace tenon::cuda {

std::span<const KernelRow> LayoutKernels() { return {}; }

}  // namespace tenon::cuda
