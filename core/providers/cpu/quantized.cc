#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> QuantizedKernels() { return {}; }

}  // namespace tenon::cpu
