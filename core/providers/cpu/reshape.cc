// The planner aliases these operators. Their kernels run when the output needs bytes of its own.
#include "core/providers/cpu/reshape.h"

#include "core/ops/steering.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/strided_copy.h"
#include "tenon/ort_value.h"

namespace tenon::cpu {
namespace {

class CopyKernel final : public Kernel {
 public:
  absl::Status Compute(const ComputeContext& context) const override {
    CopyDense(context.outputs[0], context.inputs[0], *context.threads);
    if (context.outputs.has(1)) {  // Dropout's mask.
      const uint64_t one = ElementBits(context.outputs[1].type, 1);
      Fill(context.outputs[1], &one, *context.threads);
    }
    return absl::OkStatus();
  }
};

class ShareKernel final : public ValueKernel {
 public:
  absl::Status ComputeValues(std::span<const OrtValue> inputs, std::span<OrtValue> outputs,
                             HostAllocator /*allocate*/) const override {
    outputs[0] = inputs[0];
    return absl::OkStatus();
  }
};

constexpr KernelRow kKernels[] = {
    {"Dropout", MakeIdentity}, {"Flatten", MakeIdentity}, {"Identity", MakeIdentity},
    {"Reshape", MakeIdentity}, {"Squeeze", MakeIdentity}, {"Unsqueeze", MakeIdentity},
};

}  // namespace

KernelOr MakeIdentity(const KernelInfo& info) {
  if (info.model.values[info.node.inputs[0]].type.is_tensor()) return NewKernel<CopyKernel>();
  return NewKernel<ShareKernel>();
}

std::span<const KernelRow> ReshapeKernels() { return kKernels; }

}  // namespace tenon::cpu
