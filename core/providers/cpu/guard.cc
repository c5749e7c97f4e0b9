#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> GuardKernels() { return {}; }

}  // namespace tenon::cpu
