#include "core/ops/layout.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/strided_copy.h"

namespace tenon::cpu {
namespace {

constexpr KernelTraits kStridedData = {.strided_inputs = {0}};

class StridedReadKernel final : public OpKernel<StridedReadOp> {
 public:
  explicit StridedReadKernel(const KernelInfo& info) : OpKernel(info, kStridedData) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& output = context.outputs[0];
    const StridedRead read = op().Read(context.inputs, output.shape);
    context.params<StridedCopy>().Plan(output.element_bytes(), read.shape,
                                       {DenseStrides(read.shape)}, read.view);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    context.params<StridedCopy>().Run(context.outputs[0].data, context.inputs[0].data,
                                      *context.threads);
    return absl::OkStatus();
  }
};

using CopyOfEachPart = std::vector<StridedCopy>;

class ConcatKernel final : public OpKernel<ConcatOp> {
 public:
  explicit ConcatKernel(const KernelInfo& info)
      : OpKernel(info, {.strided_inputs = InputSet::All(), .joins_inputs = true}) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Args parts = context.inputs;
    const int axis = op().Axis(parts);
    auto& copies = context.params<CopyOfEachPart>();
    copies.resize(parts.size());
    int64_t start = 0;
    for (int i = 0; i < parts.size(); ++i) {
      copies[i].PlanJoin(context.outputs[0], parts[i], axis, start);
      start += parts[i].shape[axis];
    }
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& copies = context.params<CopyOfEachPart>();
    const std::byte* place = context.outputs[0].as<std::byte>();
    for (int i = 0; i < context.inputs.size(); ++i) {
      const Tensor& part = context.inputs[i];
      if (part.data != place) copies[i].Run(context.outputs[0].data, part.data, *context.threads);
      place += part.byte_size();
    }
    return absl::OkStatus();
  }
};

class SplitKernel final : public OpKernel<SplitOp> {
 public:
  explicit SplitKernel(const KernelInfo& info) : OpKernel(info, kStridedData) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Args parts = context.outputs;
    const int axis = op().Axis(context.inputs);
    auto& copies = context.params<CopyOfEachPart>();
    copies.resize(parts.size());
    int64_t start = 0;
    for (int i = 0; i < parts.size(); ++i) {
      copies[i].PlanSplit(context.inputs[0], parts[i], axis, start);
      start += parts[i].shape[axis];
    }
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& copies = context.params<CopyOfEachPart>();
    for (int i = 0; i < context.outputs.size(); ++i) {
      copies[i].Run(context.outputs[i].data, context.inputs[0].data, *context.threads);
    }
    return absl::OkStatus();
  }
};

// Copies the input into a box within the output, then grows the box to the full size one axis at
// a time, from the innermost. The borders are copies of what is already there, or of the constant.
class PadKernel final : public OpKernel<PadOp> {
 public:
  explicit PadKernel(const KernelInfo& info)
      : OpKernel(info, kStridedData), constant_(ElementBits(info.input_type(0), op().value())) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<PadGeometry>(), op().Geometry(context.inputs));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& geometry = context.params<PadGeometry>();
    const Tensor& input = context.inputs[0];
    const Tensor& output = context.outputs[0];
    Box box = {geometry.kept, 0};
    int64_t crop = 0;
    for (int axis = 0; axis < output.rank(); ++axis) {
      box.offset += geometry.before[axis] * output.strides[axis];
      crop += geometry.first[axis] * input.strides[axis];
    }
    StridedCopy copy;
    copy.Plan(output.element_bytes(), box.shape, {output.strides, box.offset},
              {input.strides, crop});
    copy.Run(output.data, input.data, *context.threads);
    for (int axis = output.rank() - 1; axis >= 0; --axis) {
      const int64_t before = geometry.before[axis];
      WriteBorder(context, box, axis, -before, 0);
      WriteBorder(context, box, axis, box.shape[axis], output.shape[axis] - before);
      box.shape[axis] = output.shape[axis];
      box.offset -= before * output.strides[axis];
    }
    return absl::OkStatus();
  }

 private:
  // The part of the output that has been written.
  struct Box {
    Dims shape;
    int64_t offset;
  };

  // Writes positions [begin, end) along `axis`, counted from the box's first, with one copy for
  // each stretch in which the source advances evenly.
  void WriteBorder(const ComputeContext& context, const Box& box, int axis, int64_t begin,
                   int64_t end) const {
    const Tensor& output = context.outputs[0];
    const int64_t stride = output.strides[axis];
    const auto source = [&](int64_t at) { return PadSource(op().mode(), at, box.shape[axis]); };
    while (begin < end) {
      const int64_t first = source(begin);
      const int64_t step = source(begin + 1) - first;
      Dims shape = box.shape;
      int64_t& count = shape[axis] = 1;
      while (begin + count < end && source(begin + count) == first + count * step) ++count;

      StridedView from = {output.strides, box.offset + first * stride};
      from.strides[axis] *= step;
      const void* data = output.data;
      if (op().mode() == PadMode::kConstant) {
        from = {Dims::Filled(output.rank(), 0)};
        data = context.inputs.has(2) ? context.inputs[2].data : &constant_;
      }
      StridedCopy copy;
      copy.Plan(output.element_bytes(), shape, {output.strides, box.offset + begin * stride}, from);
      copy.Run(output.data, data, *context.threads);
      begin += count;
    }
  }

  uint64_t constant_;
};

class TriluKernel final : public OpKernel<TriluOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& output = context.outputs[0];
    const int64_t rows = output.shape[output.rank() - 2];
    const int64_t columns = output.shape.back();
    const int64_t width = output.element_bytes();
    const int64_t row_bytes = columns * width;
    const int64_t k =
        context.inputs.has(1) ? std::clamp(*context.inputs[1].as<int64_t>(), -rows, columns) : 0;
    const bool upper = op().upper();
    const auto write_rows = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        std::byte* out = output.as<std::byte>() + row * row_bytes;
        const std::byte* in = context.inputs[0].as<std::byte>() + row * row_bytes;
        const int64_t cut =
            std::clamp<int64_t>(row % rows + k + (upper ? 0 : 1), 0, columns) * width;
        if (upper) {
          std::memset(out, 0, cut);
          std::memmove(out + cut, in + cut, row_bytes - cut);
        } else {
          std::memmove(out, in, cut);
          std::memset(out + cut, 0, row_bytes - cut);
        }
      }
    };
    context.threads->ForRanges(output.size() / columns, kCopyTaskBytes / row_bytes, write_rows);
    return absl::OkStatus();
  }
};

constexpr KernelRow kKernels[] = {
    {"Concat", MakeOpKernel<ConcatKernel>},
    {"DepthToSpace", MakeOpKernel<StridedReadKernel>},
    {"Expand", MakeOpKernel<StridedReadKernel>},
    {"Pad", MakeOpKernel<PadKernel>},
    {"Slice", MakeOpKernel<StridedReadKernel>},
    {"SpaceToDepth", MakeOpKernel<StridedReadKernel>},
    {"Split", MakeOpKernel<SplitKernel>},
    {"Tile", MakeOpKernel<StridedReadKernel>},
    {"Transpose", MakeOpKernel<StridedReadKernel>},
    {"Trilu", MakeOpKernel<TriluKernel>},
    {"tenon.MoveFirstAxis", MakeOpKernel<StridedReadKernel>},
    {"tenon.Relabel", MakeOpKernel<StridedReadKernel>},
};

}  // namespace

std::span<const KernelRow> LayoutKernels() { return kKernels; }

}  // namespace tenon::cpu
