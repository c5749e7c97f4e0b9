#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> AttentionKernels() { return {}; }

}  // namespace tenon::cpu
