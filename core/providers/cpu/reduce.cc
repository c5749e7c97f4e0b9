#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> ReduceKernels() { return {}; }

}  // namespace tenon::cpu
