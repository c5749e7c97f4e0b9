#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> ConvKernels() { return {}; }

}  // namespace tenon::cpu
