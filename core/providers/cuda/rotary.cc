#include "core/providers/cuda/rotary.h"

#include <array>

#include "core/ops/rotary.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

class RotaryKernel final : public Kernel {
 public:
  explicit RotaryKernel(const RotaryOp& op)
      : Kernel({.strided_inputs = op.form().strided_inputs()}), op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const RotaryOp::Form& form = op_.form();
    Params& params = context.params<Params>() = {};
    Rotary& rotary = params.rotary = {.interleaved = form.interleaved,
                                      .full_tables = form.full_tables,
                                      .normalizes = form.norm != HeadNorm::kNone,
                                      .centres = form.norm == HeadNorm::kLayer,
                                      .epsilon = form.epsilon,
                                      .table_rows = context.inputs[form.cos_input].shape[0]};
    for (int i = 0; i < std::ssize(params.heads); ++i) {
      if (!context.outputs.has(i) || context.outputs[i].size() == 0) continue;
      TENON_ASSIGN_OR_RETURN(params.heads[i], op_.Heads(context.inputs, i));
      const RotaryHeads& heads = params.heads[i];
      rotary.operands[i] = {MakeAxes(heads.shape, heads.input_strides, heads.cos_strides,
                                     heads.sin_strides, heads.position_strides),
                            heads.element_stride};
      rotary.head_size = heads.head_size;
      rotary.pairs = heads.pairs;
      rotary.rows_per_position = heads.rows_per_position;
    }
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const Args inputs = context.inputs;
    Rotary rotary = params.rotary;
    for (int i = 0; i < std::ssize(params.heads); ++i) {
      RotaryOperand& operand = rotary.operands[i];
      operand.input = FloatsOf(inputs, params.heads[i].input);
      operand.output = FloatsOf(context.outputs, i);
      operand.scale = FloatsOf(inputs, params.heads[i].scale_input);
      operand.bias = FloatsOf(inputs, params.heads[i].bias_input);
    }
    const auto table = [&](int i) {
      return RotaryTable{FloatsOf(inputs, i), inputs[i].strides[0], inputs[i].strides.back()};
    };
    rotary.cos = table(op_.form().cos_input);
    rotary.sin = table(op_.form().sin_input);
    rotary.positions = static_cast<const int64_t*>(DataOrNull(inputs, op_.form().positions_input));
    rotary.fault = StreamOf(context).fault;
    return LaunchStatus(LaunchRotary(StreamOf(context).stream, rotary));
  }

 private:
  struct Params {
    Rotary rotary;  // Without addresses.
    std::array<RotaryHeads, 2> heads;
  };

  const RotaryOp& op_;
};

}  // namespace

std::span<const KernelRow> RotaryKernels() {
  constexpr auto kMake = MakeForAnyType<RotaryKernel, RotaryOp>;
  static constexpr KernelRow kRows[] = {
      {"RotaryEmbedding", kMake},
      {"com.microsoft.RotaryEmbedding", kMake},
      {"tenon.Rotary", kMake},
  };
  return kRows;
}

}  // namespace tenon::cuda
