#include "core/providers/cuda/cast.h"

#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/reshape.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

class CastKernel final : public MappingKernel {
 public:
  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& x = context.inputs[0];
    const Tensor& y = context.outputs[0];
    return LaunchStatus(LaunchCast(StreamOf(context).stream, context.params<Walk<2>>(), y.type,
                                   y.data, x.type, x.data));
  }
};

KernelOr MakeCast(const KernelInfo& info) {
  if (info.input_type(0) == info.output_type(0)) return MakeCopy(info);
  if (info.input_type(0) == DataType::kUint64) return NoKernelFor(DataType::kUint64);
  return NewKernel<CastKernel>();
}

}  // namespace

std::span<const KernelRow> CastKernels() {
  static constexpr KernelRow kRows[] = {{"Cast", MakeCast}, {"CastLike", MakeCast}};
  return kRows;
}

}  // namespace tenon::cuda
