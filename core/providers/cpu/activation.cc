#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> ActivationKernels() { return {}; }

}  // namespace tenon::cpu
