#include "core/providers/cuda/kernels.h"

namespace tenon::cuda {

std::span<const KernelRow> ArithmeticKernels() { return {}; }

}  // namespace tenon::cuda
