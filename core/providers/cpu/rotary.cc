#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> RotaryKernels() { return {}; }

}  // namespace tenon::cpu
