#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> PoolKernels() { return {}; }

}  // namespace tenon::cpu
