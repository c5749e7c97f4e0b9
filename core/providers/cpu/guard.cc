#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/strided_copy.h"

namespace tenon::cpu {
namespace {

// Runs only where a plan cannot make the result an alias.
class GuardKernel final : public OpKernel<Op> {
 public:
  explicit GuardKernel(const KernelInfo& info) : OpKernel(info, {.strided_inputs = {0}}) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& input = context.inputs[0];
    context.params<StridedCopy>().Plan(input.element_bytes(), input.shape,
                                       {DenseStrides(input.shape)}, {input.strides});
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    context.params<StridedCopy>().Run(context.outputs[0].data, context.inputs[0].data,
                                      *context.threads);
    return absl::OkStatus();
  }
};

constexpr KernelRow kKernels[] = {{"tenon.Guard", MakeOpKernel<GuardKernel>}};

}  // namespace

std::span<const KernelRow> GuardKernels() { return kKernels; }

}  // namespace tenon::cpu
