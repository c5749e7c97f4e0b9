#include "core/ops/rotary.h"

#include <algorithm>
#include <array>

#include "core/common/loop_nest.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/normalization_loops.h"
#include "core/providers/cpu/rotate.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kGrain = 8192;  // Elements in one task.

// Each head is copied to its place in the output, or widened into scratch, and worked on there.
class RotaryKernel : public Kernel {
 public:
  explicit RotaryKernel(const KernelInfo& info)
      : Kernel({.strided_inputs = info.op_as<RotaryOp>().form().strided_inputs()}),
        op_(info.op_as<RotaryOp>()),
        reader_(info.input_type(0), DataType::kFloat32),
        writer_(DataType::kFloat32, info.input_type(0)),
        normalize_(ChooseNorm(op_.form().norm)),
        rotate_(ChooseRotate()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& params = context.params<Params>();
    for (int i = 0; i < std::ssize(params.outputs); ++i) {
      Output& output = params.outputs[i];
      output.count = 0;
      if (!context.outputs.has(i)) continue;
      TENON_ASSIGN_OR_RETURN(output.heads, op_.Heads(context.inputs, i));
      const RotaryHeads& heads = output.heads;
      output.nest = {
          heads.shape,
          {heads.input_strides, heads.cos_strides, heads.sin_strides, heads.position_strides}};
      output.count = heads.shape.Product();
    }
    params.buffer_size = RoundUp(params.outputs[0].heads.head_size, 64 / sizeof(float));
    context.scratch_bytes = context.threads * kBuffers * params.buffer_size * sizeof(float);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const Output& q = params.outputs[0];
    TENON_RETURN_IF_ERROR(CheckPositions(context.inputs, q.heads.rows_per_position));
    // K's heads are numbered after Q's.
    const auto work = [&](int64_t begin, int64_t end, int worker) {
      float* scratch =
          reinterpret_cast<float*>(context.scratch) + worker * kBuffers * params.buffer_size;
      if (begin < q.count) RotateHeads(context, 0, begin, std::min(end, q.count), scratch);
      if (end > q.count) {
        RotateHeads(context, 1, std::max(begin, q.count) - q.count, end - q.count, scratch);
      }
    };
    context.threads->ForRanges(q.count + params.outputs[1].count, kGrain / q.heads.head_size, work);
    return absl::OkStatus();
  }

 private:
  // What a worker's scratch has room for.
  enum Buffer { kHead, kCos, kSin, kScale, kBias, kBuffers };

  using Nest = LoopNest<4>;  // Over the input, cos, sin and the positions.

  struct Output {
    RotaryHeads heads;
    Nest nest;
    int64_t count;
  };
  struct Params {
    std::array<Output, 2> outputs;
    int64_t buffer_size;
  };

  static RowLoop ChooseNorm(HeadNorm norm) {
    if (norm == HeadNorm::kNone) return nullptr;
    return NormalizationLoopsFor(DataType::kFloat32).ForRows(norm == HeadNorm::kLayer);
  }

  absl::Status CheckPositions(Args inputs, int64_t rows_per_position) const {
    if (!inputs.has(op_.form().positions_input)) return absl::OkStatus();
    const Tensor& positions = inputs[op_.form().positions_input];
    const int64_t rows = inputs[op_.form().cos_input].shape[0];
    for (const int64_t position : std::span(positions.as<int64_t>(), positions.size())) {
      if (position >= 0 && position <= rows - rows_per_position) continue;
      const bool first_fits = position >= 0 && position < rows;
      return InvalidArgument("position ", first_fits ? rows : position,
                             " is outside the rotary tables, which have ", rows, " rows");
    }
    return absl::OkStatus();
  }

  // `count` dense floats from along the tensor's last axis: where they lie, or else in `buffer`.
  const float* ReadRow(const Tensor& tensor, int64_t offset, int64_t count, float* buffer) const {
    const int64_t stride = tensor.strides.back();
    if (stride == 1 && !reader_.changes_type()) return tensor.as<float>() + offset;
    reader_.Copy(tensor.data, offset, stride, buffer, 0, count);
    return buffer;
  }

  void RotateHeads(const ComputeContext& context, int output, int64_t begin, int64_t end,
                   float* scratch) const {
    static constexpr float kZero = 0;
    const auto& params = context.params<Params>();
    const RotaryHeads& heads = params.outputs[output].heads;
    const Nest& nest = params.outputs[output].nest;
    const RotaryOp::Form& form = op_.form();
    const Args inputs = context.inputs;
    const Tensor& cos = inputs[form.cos_input];
    const Tensor& sin = inputs[form.sin_input];
    const int64_t* positions =
        inputs.has(form.positions_input) ? inputs[form.positions_input].as<int64_t>() : nullptr;
    void* y = context.outputs[output].data;
    const int64_t size = heads.head_size;
    const int64_t width = cos.shape.back();
    const Rotation rotation = {heads.pairs, form.interleaved, form.full_tables};
    const auto buffer = [&](Buffer which) { return scratch + which * params.buffer_size; };
    const auto parameter = [&](int input, Buffer which) {
      return inputs.has(input) ? Operand{ReadRow(inputs[input], 0, size, buffer(which))}
                               : Operand{&kZero, 0};
    };
    const Operand scale = parameter(heads.scale_input, kScale);
    const Operand bias = parameter(heads.bias_input, kBias);

    const auto rotate_head = [&](int64_t index, const Nest::Offsets& offsets) {
      const auto [in_input, in_cos, in_sin, in_positions] = offsets;
      auto* head = static_cast<float*>(writer_.Destination(y, index * size, buffer(kHead)));
      reader_.Copy(inputs[heads.input].data, in_input, heads.element_stride, head, 0, size);
      if (normalize_ != nullptr)
        normalize_({{Operand{head}, scale, bias}, head, size}, form.epsilon);
      if (width > 0) {
        const int64_t row = positions != nullptr ? positions[in_positions] : 0;
        rotate_(rotation, ReadRow(cos, in_cos + row * cos.strides[0], width, buffer(kCos)),
                ReadRow(sin, in_sin + row * sin.strides[0], width, buffer(kSin)), head);
      }
      writer_.Flush(head, y, index * size, size);
    };
    nest.ForEachRun(begin, end, [&](int64_t first, Nest::Offsets offsets, int64_t count) {
      for (int64_t index = first; index < first + count; ++index) {
        rotate_head(index, offsets);
        for (size_t k = 0; k < offsets.size(); ++k) offsets[k] += nest.strides(k).back();
      }
    });
  }

  const RotaryOp& op_;
  Converter reader_;
  Converter writer_;
  RowLoop normalize_;  // May be null.
  RotateFunction rotate_;
};

}  // namespace

std::span<const KernelRow> RotaryKernels() {
  static constexpr KernelRow kRows[] = {
      {"RotaryEmbedding", NewKernel<RotaryKernel, const KernelInfo&>},
      {"com.microsoft.RotaryEmbedding", NewKernel<RotaryKernel, const KernelInfo&>},
      {"tenon.Rotary", NewKernel<RotaryKernel, const KernelInfo&>},
  };
  return kRows;
}

}  // namespace tenon::cpu
