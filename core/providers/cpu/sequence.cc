#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {

std::span<const KernelRow> SequenceKernels() { return {}; }

}  // namespace tenon::cpu
