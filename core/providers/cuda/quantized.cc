#include "core/providers/cuda/quantized.h"

#include <bit>

#include "core/ops/quantized.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

using enum MatMulNBitsOp::Input;

// Computes in float, which every accuracy level allows.
class MatMulNBitsKernel final : public Kernel {
 public:
  explicit MatMulNBitsKernel(const MatMulNBitsOp& op) : matrix_(op.matrices()[0]) {}

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    const Floats zeros = FloatsOf(inputs, kZeroPoints);
    return LaunchStatus(LaunchNBitsProduct(
        StreamOf(context).stream,
        {.m = inputs[kA].size() / matrix_.k,
         .n = matrix_.n,
         .k = matrix_.k,
         .bits = matrix_.bits,
         .block_shift = std::countr_zero(static_cast<uint64_t>(matrix_.block_size)),
         .blocks = matrix_.blocks(),
         .a = FloatsOf(inputs, kA),
         .b = inputs[kB].as<uint8_t>(),
         .scales = FloatsOf(inputs, kScales),
         .zeros = zeros,
         .zeros_per_column = matrix_.ZerosPerColumn(zeros.type),
         .bias = FloatsOf(inputs, kBias),
         .y = FloatsOf(context.outputs, 0)}));
  }

 private:
  NBitsMatrix matrix_;
};

KernelOr MakeMatMulNBits(const KernelInfo& info) {
  if (info.has_input(kBlockIndices)) return NotImplemented("no kernel takes g_idx");
  return NewKernel<MatMulNBitsKernel>(info.op_as<MatMulNBitsOp>());
}

}  // namespace

std::span<const KernelRow> QuantizedKernels() {
  static constexpr KernelRow kRows[] = {{"com.microsoft.MatMulNBits", MakeMatMulNBits}};
  return kRows;
}

}  // namespace tenon::cuda
