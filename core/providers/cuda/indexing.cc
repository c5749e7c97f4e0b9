#include "core/providers/cuda/indexing.h"

#include "core/ops/indexing.h"
#include "core/providers/cuda/copy.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

// A plan for a dense selection of this shape, which has yet to be told what to look up.
IndexPlan PlanWalk(Args inputs, const Dims& shape, const Dims& data_strides,
                   const Dims& index_strides) {
  IndexPlan plan = {.width = static_cast<int>(inputs[0].element_bytes()),
                    .walk = MakeWalk(shape, DenseStrides(shape), data_strides, index_strides),
                    .lookup = {.wide_indices = inputs[1].type == DataType::kInt64}};
  // Where each element has an index of its own, each is a row of its own.
  if (plan.walk.steps[2] != 0) plan.walk.Append(1, {0, 0, 0});
  return plan;
}

IndexPlan Plan(const GatherOp& op, Args inputs) {
  const AroundAxis data(inputs[0].shape, op.Axis(inputs));
  IndexPlan plan = PlanWalk(inputs, {data.outer, inputs[1].size(), data.inner},
                            {data.size * data.inner, 0, 1}, {0, 1, 0});
  plan.lookup.Append(data.size, data.inner);
  return plan;
}

IndexPlan Plan(const ElementsOp& op, Args inputs) {
  const int axis = op.Axis(inputs);
  Dims strides = inputs[0].strides;
  strides[axis] = 0;
  IndexPlan plan = PlanWalk(inputs, inputs[1].shape, strides, inputs[1].strides);
  plan.lookup.Append(inputs[0].shape[axis], inputs[0].strides[axis]);
  return plan;
}

IndexPlan Plan(const NdOp& op, Args inputs) {
  const auto [batches, tuples, dims, slice] = op.Geometry(inputs);
  IndexPlan plan = PlanWalk(inputs, {batches, tuples, slice}, {dims.Product() * slice, 0, 1},
                            {tuples * dims.size(), dims.size(), 0});
  for (int k = 0; k < dims.size(); ++k) {
    plan.lookup.Append(dims[k], dims.Product(k + 1, dims.size()) * slice);
  }
  return plan;
}

template <typename OpType>
class GatherKernel final : public Kernel {
 public:
  explicit GatherKernel(const OpType& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    context.params<IndexPlan>() = Plan(op_, context.inputs);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const StreamContext& stream = StreamOf(context);
    return LaunchStatus(LaunchIndexed(
        stream.stream, context.params<IndexPlan>(), Direction::kGather, context.outputs[0].data,
        context.inputs[0].data, context.inputs[1].data, stream.fault));
  }

 private:
  const OpType& op_;
};

template <typename OpType>
class ScatterKernel final : public Kernel {
 public:
  explicit ScatterKernel(const OpType& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    context.params<Params>() = {PlanCopy(context.outputs[0], context.inputs[0]),
                                Plan(op_, context.inputs)};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const StreamContext& stream = StreamOf(context);
    const Args inputs = context.inputs;
    void* y = context.outputs[0].data;
    TENON_RETURN_IF_ERROR(LaunchStatus(LaunchCopy(stream.stream, params.copy, y, inputs[0].data)));
    if (inputs[2].size() == 0) return absl::OkStatus();
    return LaunchStatus(LaunchIndexed(stream.stream, params.updates, Direction::kScatter,
                                      inputs[2].data, y, inputs[1].data, stream.fault));
  }

 private:
  struct Params {
    CopyPlan copy;
    IndexPlan updates;
  };

  const OpType& op_;
};

template <typename OpType>
KernelOr MakeScatter(const KernelInfo& info) {
  const auto& op = info.op_as<OpType>();
  if (op.reduction() != ScatterReduction::kNone) return NotImplemented("no kernel for a reduction");
  return NewKernel<ScatterKernel<OpType>>(op);
}

}  // namespace

std::span<const KernelRow> IndexingKernels() {
  static constexpr KernelRow kRows[] = {
      {"Gather", MakeForAnyType<GatherKernel<GatherOp>, GatherOp>},
      {"GatherElements", MakeForAnyType<GatherKernel<ElementsOp>, ElementsOp>},
      {"GatherND", MakeForAnyType<GatherKernel<NdOp>, NdOp>},
      {"Scatter", MakeScatter<ElementsOp>},
      {"ScatterElements", MakeScatter<ElementsOp>},
      {"ScatterND", MakeScatter<NdOp>},
  };
  return kRows;
}

}  // namespace tenon::cuda
