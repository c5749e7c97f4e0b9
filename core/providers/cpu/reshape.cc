#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> ReshapeKernels() { return {}; }

}  // namespace tenon::cpu
