#include "core/providers/cuda/pool.h"

#include "core/ops/pool.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/reduce.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

PoolPlan PlanPool(const Tensor& y, const Window& window) {
  PoolPlan plan = {.type = y.type, .outputs = y.size()};
  for (int i = 0; i < kMaxWindowRank; ++i) {
    const WindowAxis& axis = window.axes[i];
    plan.axes[i] = {axis.input,    Divisor(axis.output), axis.kernel, axis.stride,
                    axis.dilation, axis.pad_begin,       axis.pad_end};
  }
  return plan;
}

absl::Status LaunchPool(const ComputeContext& context, Pooling pooling, const PoolPlan& plan) {
  cudaStream_t stream = StreamOf(context).stream;
  void* y = context.outputs[0].data;
  const void* x = context.inputs[0].data;
  if (pooling == Pooling::kAverage) return LaunchStatus(LaunchAveragePool(stream, plan, y, x));
  auto* indices = static_cast<int64_t*>(DataOrNull(context.outputs, 1));
  return LaunchStatus(LaunchMaxPool(stream, plan, y, indices, x));
}

class PoolKernel final : public Kernel {
 public:
  explicit PoolKernel(const PoolOp& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const Window window, op_.Geometry(context.inputs[0].shape));
    PoolPlan& plan = context.params<PoolPlan>() = PlanPool(context.outputs[0], window);
    plan.count_include_pad = op_.count_include_pad();
    plan.column_major_indices = op_.column_major_indices();
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    return LaunchPool(context, op_.pooling(), context.params<PoolPlan>());
  }

 private:
  const PoolOp& op_;
};

// A reduction, in which many threads share each plane.
class GlobalPoolKernel final : public Kernel {
 public:
  explicit GlobalPoolKernel(const GlobalPoolOp& op) : pooling_(op.pooling()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& x = context.inputs[0];
    if (x.size() == 0) return absl::OkStatus();
    const int64_t plane = x.shape.Product(2, x.rank());
    context.params<ReducePlan>() = {pooling_ == Pooling::kMax ? Reduction::kMax : Reduction::kMean,
                                    x.type, MakeAxes({x.size() / plane}, Dims{plane}),
                                    MakeWalk({plane}, Dims{1})};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& y = context.outputs[0];
    if (context.inputs[0].size() == 0) {
      Window empty;
      empty.axes.back().input = 0;
      return LaunchPool(context, pooling_, PlanPool(y, empty));
    }
    return LaunchStatus(LaunchReduce(StreamOf(context).stream, context.params<ReducePlan>(), y.data,
                                     context.inputs[0].data, nullptr));
  }

 private:
  Pooling pooling_;
};

template <typename KernelType, typename OpType>
KernelOr MakePool(const KernelInfo& info) {
  if (!IsFloat(info.input_type(0))) return NoKernelFor(info.input_type(0));
  return NewKernel<KernelType>(info.op_as<OpType>());
}

}  // namespace

std::span<const KernelRow> PoolKernels() {
  static constexpr KernelRow kRows[] = {
      {"AveragePool", MakePool<PoolKernel, PoolOp>},
      {"GlobalAveragePool", MakePool<GlobalPoolKernel, GlobalPoolOp>},
      {"GlobalMaxPool", MakePool<GlobalPoolKernel, GlobalPoolOp>},
      {"MaxPool", MakePool<PoolKernel, PoolOp>},
  };
  return kRows;
}

}  // namespace tenon::cuda
