#include "core/providers/cuda/generate.h"

#include <type_traits>

#include "core/ops/generate.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

class FillKernel final : public Kernel {
 public:
  explicit FillKernel(const ConstantOfShapeOp& op) : bits_(op.bits()) {}

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& y = context.outputs[0];
    return LaunchStatus(
        LaunchFill(StreamOf(context).stream, y.element_bytes(), y.data, y.size(), bits_));
  }

 private:
  uint64_t bits_;
};

template <typename Number>
class RangeKernel final : public Kernel {
 public:
  absl::Status Prepare(PrepareContext& context) const override {
    context.params<Progression<Number>>() = {Read(context.inputs[0]), Read(context.inputs[2])};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& y = context.outputs[0];
    return LaunchStatus(LaunchRange(StreamOf(context).stream, y.type, y.data, y.size(),
                                    context.params<Progression<Number>>()));
  }

 private:
  static Number Read(const Tensor& scalar) {
    if constexpr (std::is_integral_v<Number>) {
      return IntList(scalar)[0];
    } else {
      return ReadNumber(scalar, 0);
    }
  }
};

KernelOr MakeRange(const KernelInfo& info) {
  const DataType type = info.input_type(0);
  if (!IsNumber(type)) return NoKernelFor(type);
  return IsFloat(type) ? NewKernel<RangeKernel<double>>() : NewKernel<RangeKernel<int64_t>>();
}

}  // namespace

std::span<const KernelRow> GenerateKernels() {
  static constexpr KernelRow kRows[] = {
      {"ConstantOfShape", MakeForAnyType<FillKernel, ConstantOfShapeOp>},
      {"Range", MakeRange},
  };
  return kRows;
}

}  // namespace tenon::cuda
