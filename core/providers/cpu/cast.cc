#include "core/providers/cpu/elementwise.h"
#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {
namespace {

// The driver converts whatever it moves, so a cast is a copy.
KernelOr MakeCast(const KernelInfo& info) { return NewElementwiseKernel(info, Formula()); }

}  // namespace

std::span<const KernelRow> CastKernels() {
  static constexpr KernelRow kRows[] = {{"Cast", MakeCast}, {"CastLike", MakeCast}};
  return kRows;
}

}  // namespace tenon::cpu
