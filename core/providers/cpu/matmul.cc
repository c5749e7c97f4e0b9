#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> MatmulKernels() { return {}; }

}  // namespace tenon::cpu
