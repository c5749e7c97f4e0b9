#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> ArithmeticKernels() { return {}; }

}  // namespace tenon::cpu
