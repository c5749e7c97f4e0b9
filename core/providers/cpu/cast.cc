#include "core/ops/cast.h"

#include "core/providers/cpu/elementwise.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/reshape.h"

namespace tenon::cpu {
namespace {

class ConvertKernel final : public Kernel {
 public:
  explicit ConvertKernel(const Converter& converter) : converter_(converter) {}

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& output = context.outputs[0];
    context.threads->ForRanges(
        output.size(), Block::kElements * 8, [&](int64_t begin, int64_t end, int /*worker*/) {
          converter_.Copy(context.inputs[0].data, begin, 1, output.data, begin, end - begin);
        });
    return absl::OkStatus();
  }

 private:
  Converter converter_;
};

// The driver converts whatever it moves, so a cast is a copy, unless it has its own way to round.
KernelOr MakeCast(const KernelInfo& info) {
  if (!IsTiny(info.output_type(0))) return NewElementwiseKernel(info, Formula());
  return NewKernel<ConvertKernel>(
      Converter(info.input_type(0), info.output_type(0), info.op_as<CastOp>().rounding()));
}

// A bool must be 0 or 1.
KernelOr MakeBitCast(const KernelInfo& info) {
  if (info.output_type(0) != DataType::kBool) return MakeIdentity(info);
  return NewKernel<ConvertKernel>(Converter(DataType::kUint8, DataType::kBool));
}

}  // namespace

std::span<const KernelRow> CastKernels() {
  static constexpr KernelRow kRows[] = {
      {"BitCast", MakeBitCast}, {"Cast", MakeCast}, {"CastLike", MakeCast}};
  return kRows;
}

}  // namespace tenon::cpu
