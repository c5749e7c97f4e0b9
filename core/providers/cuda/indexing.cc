#include "core/providers/cuda/kernels.h"

namespace tenon::cuda {

std::span<const KernelRow> IndexingKernels() { return {}; }

}  // namespace tenon::cuda
