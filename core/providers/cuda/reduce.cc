#include "core/providers/cuda/reduce.h"

#include <algorithm>

#include "core/ops/reduce.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

// How many parts to cut each set into. A part of a contiguous set goes to a block, and one of a
// strided set to as little as a thread, so there must be more of those and they may be shorter.
int CountParts(const ReducePlan& plan) {
  constexpr int64_t kMaxParts = 1024;
  const Walk<1>& set = plan.within_set;
  const bool contiguous = set.steps[0] == 1;
  const int64_t wanted_parts = contiguous ? 512 : 131072;
  const int64_t least_part_size = contiguous ? 16384 : 64;
  const int64_t parts =
      std::min(wanted_parts / plan.sets.count, set.rows.count * set.length / least_part_size);
  return static_cast<int>(std::clamp<int64_t>(parts, 1, kMaxParts));
}

class ReduceKernel final : public Kernel {
 public:
  explicit ReduceKernel(const ReduceOp& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const AxisSet axes, op_.Axes(context.inputs));
    const Tensor& x = context.inputs[0];
    Dims kept = x.shape;
    Dims folded = x.shape;
    for (int axis = 0; axis < x.rank(); ++axis) (axes[axis] ? kept : folded)[axis] = 1;
    auto& plan = context.params<ReducePlan>();
    plan = {op_.reduction(), x.type, MakeAxes(kept, x.strides), MakeWalk(folded, x.strides)};
    plan.parts = CountParts(plan);
    context.scratch_bytes = plan.scratch_bytes();
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    return LaunchStatus(LaunchReduce(StreamOf(context).stream, context.params<ReducePlan>(),
                                     context.outputs[0].data, context.inputs[0].data,
                                     context.scratch));
  }

 private:
  const ReduceOp& op_;
};

template <bool (*kServes)(DataType)>
KernelOr MakeReduce(const KernelInfo& info) {
  if (!kServes(info.input_type(0))) return NoKernelFor(info.input_type(0));
  return NewKernel<ReduceKernel>(info.op_as<ReduceOp>());
}

class CumSumKernel final : public Kernel {
 public:
  explicit CumSumKernel(const CumSumOp& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const AxisSplit split, CumSumOp::Split(context.inputs));
    context.params<ScanPlan>() = {context.inputs[0].type, LineWalk(split), op_.exclusive(),
                                  op_.reverse()};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    return LaunchStatus(LaunchScan(StreamOf(context).stream, context.params<ScanPlan>(),
                                   context.outputs[0].data, context.inputs[0].data));
  }

 private:
  const CumSumOp& op_;
};

KernelOr MakeCumSum(const KernelInfo& info) {
  if (!IsNumber(info.input_type(0))) return NoKernelFor(info.input_type(0));
  return NewKernel<CumSumKernel>(info.op_as<CumSumOp>());
}

}  // namespace

std::span<const KernelRow> ReduceKernels() {
  static constexpr KernelRow kRows[] = {
      {"CumSum", MakeCumSum},
      {"ReduceL1", MakeReduce<IsNumber>},
      {"ReduceL2", MakeReduce<IsFloat>},
      {"ReduceLogSum", MakeReduce<IsFloat>},
      {"ReduceMax", MakeReduce<IsNumber>},
      {"ReduceMean", MakeReduce<IsNumber>},
      {"ReduceMin", MakeReduce<IsNumber>},
      {"ReduceProd", MakeReduce<IsNumber>},
      {"ReduceSum", MakeReduce<IsNumber>},
      {"ReduceSumSquare", MakeReduce<IsNumber>},
  };
  return kRows;
}

}  // namespace tenon::cuda
