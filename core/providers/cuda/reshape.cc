#include "core/providers/cuda/reshape.h"

#include "core/providers/cuda/copy.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

class CopyKernel final : public Kernel {
 public:
  explicit CopyKernel(const KernelTraits& traits = {}) : Kernel(traits) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& x = context.inputs[0];
    context.params<CopyPlan>() = PlanCopy(Tensor::Dense(x.type, x.shape), x);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    return LaunchStatus(LaunchCopy(StreamOf(context).stream, context.params<CopyPlan>(),
                                   context.outputs[0].data, context.inputs[0].data));
  }
};

KernelOr MakeGuard(const KernelInfo& /*info*/) {
  return NewKernel<CopyKernel>(KernelTraits{.strided_inputs = {0}});
}

}  // namespace

KernelOr MakeCopy(const KernelInfo& info) {
  const ValueType& type = info.model.values[info.node.inputs[0]].type;
  if (!type.is_tensor()) return NotImplemented("no kernel for ", type);
  if (info.node.outputs.size() > 1) return NotImplemented("no kernel for a second output");
  return NewKernel<CopyKernel>();
}

std::span<const KernelRow> ReshapeKernels() {
  static constexpr KernelRow kRows[] = {
      {"Dropout", MakeCopy},      {"Flatten", MakeCopy}, {"Identity", MakeCopy},
      {"Reshape", MakeCopy},      {"Squeeze", MakeCopy}, {"Unsqueeze", MakeCopy},
      {"tenon.Guard", MakeGuard},
  };
  return kRows;
}

}  // namespace tenon::cuda
