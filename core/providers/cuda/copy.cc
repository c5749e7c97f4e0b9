#include "core/providers/cuda/copy.h"

#include <utility>

#include "core/providers/cuda/prepare.h"

namespace tenon::cuda {

CopyPlan PlanCopy(const Tensor& to, const Tensor& from) {
  // Along a shorter axis, most of a tile would be empty.
  constexpr int64_t kMinTransposed = 8;

  CopyPlan plan = {.width = static_cast<int>(to.element_bytes()), .walk = BroadcastWalk(to, from)};
  if (plan.walk.length < kMinTransposed || plan.walk.steps[1] <= 1) return plan;
  Axes<2>& rows = plan.walk.rows;
  for (int axis = 0; axis < rows.rank; ++axis) {
    if (rows.strides[axis][1] != 1 || rows.extents[axis].value < kMinTransposed) continue;
    std::swap(rows.extents[axis], rows.extents[rows.rank - 1]);
    std::swap(rows.strides[axis], rows.strides[rows.rank - 1]);
    plan.transposes = true;
    break;
  }
  return plan;
}

}  // namespace tenon::cuda
