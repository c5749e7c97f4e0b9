#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> LayoutKernels() { return {}; }

}  // namespace tenon::cpu
