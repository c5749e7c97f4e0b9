#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> IndexingKernels() { return {}; }

}  // namespace tenon::cpu
