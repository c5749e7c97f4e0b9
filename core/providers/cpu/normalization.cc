#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> NormalizationKernels() { return {}; }

}  // namespace tenon::cpu
