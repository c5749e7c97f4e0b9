#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> GenerateKernels() { return {}; }

}  // namespace tenon::cpu
