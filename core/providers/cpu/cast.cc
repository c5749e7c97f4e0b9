#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> CastKernels() { return {}; }

}  // namespace tenon::cpu
