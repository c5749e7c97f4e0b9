#include "core/ops/normalization.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/providers/cpu/elementwise.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/normalization_loops.h"
#include "core/providers/cpu/sum_normalization.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kGrain = 16384;  // Elements in one task.

// What a kernel needs to run the loops on a tensor of any float type.
struct Precision {
  Precision(DataType input, DataType output)
      : computed(output == DataType::kFloat64 ? output : ComputedType(input)),
        loops(NormalizationLoopsFor(computed)),
        reader(input, computed),
        writer(computed, output) {}

  bool narrow() const { return reader.changes_type() || writer.changes_type(); }
  // The bytes of a buffer for computed elements, such that no two buffers share a cache line.
  int64_t BufferBytes(int64_t count) const {
    return RoundUp(count * (BitsPerElement(computed) / 8), 64);
  }

  DataType computed;
  NormalizationLoops loops;
  Converter reader;
  Converter writer;
};

// Cuts [outer, length, inner] into panels of `length` rows and a few columns.
class PanelKernel : public Kernel {
 public:
  absl::Status Prepare(PrepareContext& context) const final {
    auto& params = context.params<Params>();
    params.split = Split(context.inputs[0].shape);
    params.columns = std::min<int64_t>(params.split.inner, 64);
    const int64_t panel_bytes = precision_.BufferBytes(params.split.length * params.columns);
    params.in_bytes = copies_input_ ? panel_bytes : 0;
    params.worker_bytes = params.in_bytes + (precision_.narrow() ? panel_bytes : 0);
    context.scratch_bytes = context.threads * params.worker_bytes;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const final {
    const auto& params = context.params<Params>();
    const AxisSplit& split = params.split;
    const int64_t across = DivideRoundingUp(split.inner, params.columns);
    const auto work = [&](int64_t begin, int64_t end, int worker) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % across * params.columns;
        ComputePanel(context, params, i / across * split.length * split.inner + column,
                     std::min(params.columns, split.inner - column),
                     context.scratch + worker * params.worker_bytes);
      }
    };
    context.threads->ForRanges(split.outer * across, kGrain / (split.length * params.columns),
                               work);
    return absl::OkStatus();
  }

 protected:
  PanelKernel(DataType type, bool loop_runs_in_place)
      : precision_(type, type), copies_input_(precision_.narrow() || !loop_runs_in_place) {}

  const NormalizationLoops& loops() const { return precision_.loops; }

 private:
  struct Params {
    AxisSplit split;
    int64_t columns;
    int64_t in_bytes;
    int64_t worker_bytes;
  };

  virtual AxisSplit Split(const Dims& shape) const = 0;
  virtual void Normalize(const Panel& panel) const = 0;

  void ComputePanel(const ComputeContext& context, const Params& params, int64_t offset,
                    int64_t columns, std::byte* scratch) const {
    const void* x = context.inputs[0].data;
    void* y = context.outputs[0].data;
    const int64_t stride = params.split.inner;
    // Rows that adjoin are copied as one.
    const int64_t runs = columns == stride ? 1 : params.split.length;
    const int64_t run_length = columns == stride ? params.split.length * columns : columns;

    Panel panel = {.in = scratch,
                   .in_stride = copies_input_ ? params.columns : stride,
                   .out = precision_.writer.Destination(y, offset, scratch + params.in_bytes),
                   .out_stride = precision_.narrow() ? params.columns : stride,
                   .rows = params.split.length,
                   .columns = columns};
    if (copies_input_) {
      for (int64_t r = 0; r < runs; ++r) {
        precision_.reader.Copy(x, offset + r * stride, 1, scratch, r * params.columns, run_length);
      }
    } else {
      panel.in = precision_.reader.Read(x, offset, 1, columns, nullptr).data;
    }
    Normalize(panel);
    for (int64_t r = 0; precision_.narrow() && r < runs; ++r) {
      precision_.writer.Copy(panel.out, r * params.columns, 1, y, offset + r * stride, run_length);
    }
  }

  Precision precision_;
  bool copies_input_;
};

class SoftmaxKernel : public PanelKernel {
 public:
  explicit SoftmaxKernel(const KernelInfo& info)
      : PanelKernel(info.input_type(0), /*loop_runs_in_place=*/true),
        op_(info.op_as<SoftmaxOp>()) {}

 private:
  AxisSplit Split(const Dims& shape) const override { return op_.Split(shape); }
  void Normalize(const Panel& panel) const override { loops().softmax(panel, op_.log()); }

  const SoftmaxOp& op_;
};

class LrnKernel : public PanelKernel {
 public:
  explicit LrnKernel(const KernelInfo& info)
      : PanelKernel(info.input_type(0), /*loop_runs_in_place=*/false), op_(info.op_as<LrnOp>()) {}

 private:
  AxisSplit Split(const Dims& shape) const override { return LrnOp::Split(shape); }
  void Normalize(const Panel& panel) const override { loops().lrn(panel, op_.window()); }

  const LrnOp& op_;
};

// LayerNormalization and InstanceNormalization or, unless it `centres`, the RMS normalizations.
class RowKernel : public Kernel {
 public:
  RowKernel(const KernelInfo& info, bool centres)
      : op_(info.op_as<RowNormalizationOp>()),
        centres_(centres),
        precision_(info.input_type(0), info.output_type(0)),
        parameter_reader_(info.input_type(1), precision_.computed),
        statistics_writers_{StatisticWriter(info, 1), StatisticWriter(info, 2)} {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& params = context.params<Params>();
    const Dims& shape = context.inputs[0].shape;
    params.split = op_.Split(shape);
    bool buffered = precision_.narrow();
    for (const int k : {1, 2}) {
      if (!context.inputs.has(k)) continue;
      LoopNest<1>& nest = params.parameters[k - 1];
      nest = {shape, {op_.ParameterStrides(context.inputs[k].shape, shape.size())}};
      buffered |= nest.shape().back() < params.split.length ||
                  !parameter_reader_.ReadsInPlace(nest.strides(0).back());
    }
    params.row_bytes = buffered ? precision_.BufferBytes(params.split.length) : 0;
    context.scratch_bytes = context.threads * kMaxOperands * params.row_bytes;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const auto work = [&](int64_t begin, int64_t end, int worker) {
      std::byte* scratch = context.scratch + worker * kMaxOperands * params.row_bytes;
      for (int64_t row = begin; row < end; ++row) {
        const RowStatistics statistics = params.split.length == 0
                                             ? RowStatistics{NAN, NAN}
                                             : ComputeRow(context, params, row, scratch);
        for (const int k : {1, 2}) {
          if (!context.outputs.has(k)) continue;
          const double value = k == 1 && centres_ ? statistics.mean : statistics.inverse_deviation;
          statistics_writers_[k - 1].Copy(&value, 0, 1, context.outputs[k].data, row, 1);
        }
      }
    };
    context.threads->ForRanges(params.split.outer, kGrain / (params.split.length + 1), work);
    return absl::OkStatus();
  }

 private:
  struct Params {
    AxisSplit split;
    std::array<LoopNest<1>, 2> parameters;  // Scale and bias, broadcast to the input.
    int64_t row_bytes;
  };

  static Converter StatisticWriter(const KernelInfo& info, size_t output) {
    const bool wanted = output < info.node.outputs.size() && info.node.outputs[output] != kOmitted;
    return wanted ? Converter(DataType::kFloat64, info.output_type(output)) : Converter();
  }

  RowStatistics ComputeRow(const ComputeContext& context, const Params& params, int64_t row,
                           std::byte* scratch) const {
    alignas(double) static constexpr std::byte kZero[sizeof(double)] = {};
    const int64_t count = params.split.length;
    const int64_t start = row * count;
    void* y = context.outputs[0].data;
    Run run = {.results = precision_.writer.Destination(y, start, scratch), .count = count};
    run.operands[0] = precision_.reader.Read(context.inputs[0].data, start, 1, count, scratch);
    for (const int k : {1, 2}) {
      run.operands[k] = context.inputs.has(k)
                            ? ReadParameter(context.inputs[k].data, params.parameters[k - 1], start,
                                            count, scratch + k * params.row_bytes)
                            : Operand{kZero, 0};
    }
    const RowStatistics statistics = precision_.loops.ForRows(centres_)(run, op_.epsilon());
    precision_.writer.Flush(scratch, y, start, count);
    return statistics;
  }

  Operand ReadParameter(const void* data, const LoopNest<1>& nest, int64_t start, int64_t count,
                        std::byte* buffer) const {
    const int64_t stride = nest.strides(0).back();
    if (nest.shape().back() >= count) {
      return parameter_reader_.Read(data, nest.OffsetsAt(start)[0], stride, count, buffer);
    }
    nest.ForEachRun(start, start + count, [&](int64_t at, const auto& offsets, int64_t length) {
      parameter_reader_.Copy(data, offsets[0], stride, buffer, at - start, length);
    });
    return {buffer};
  }

  const RowNormalizationOp& op_;
  bool centres_;
  Precision precision_;
  Converter parameter_reader_;
  std::array<Converter, 2> statistics_writers_;
};

KernelOr MakeStandardizing(const KernelInfo& info) { return NewKernel<RowKernel>(info, true); }
KernelOr MakeRms(const KernelInfo& info) { return NewKernel<RowKernel>(info, false); }

// Folds the four parameters into a scale and a shift, in scratch, and broadcasts those.
template <typename T>
class BatchKernel : public Kernel {
 public:
  BatchKernel(const KernelInfo& info, const Formula& multiply_add)
      : op_(info.op_as<BatchNormalizationOp>()),
        elementwise_(multiply_add, {info.input_type(0), kDataTypeOf<T>, kDataTypeOf<T>},
                     info.input_type(0)) {
    for (int k = 0; k < kParameters; ++k) readers_[k] = {info.input_type(k + 1), kDataTypeOf<T>};
  }

  absl::Status Prepare(PrepareContext& context) const override {
    const AxisSplit split = op_.Split(context.inputs[0].shape);
    const Dims shape = {split.outer, split.length, split.inner};
    const Dims by_channel = {0, 1, 0};
    context.params<Elementwise::Nest>() = {shape, {DenseStrides(shape), by_channel, by_channel}};
    context.scratch_bytes = kParameters * split.length * sizeof(T);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const int64_t count = context.inputs[1].size();
    T* scratch = reinterpret_cast<T*>(context.scratch);
    for (int k = 0; k < kParameters; ++k) {
      readers_[k].Copy(context.inputs[k + 1].data, 0, 1, scratch, k * count, count);
    }
    T* scale = scratch;
    T* shift = scratch + count;
    const T* mean = scratch + 2 * count;
    const T* variance = scratch + 3 * count;
    const T epsilon = op_.epsilon();
    for (int64_t c = 0; c < count; ++c) {
      scale[c] /= std::sqrt(variance[c] + epsilon);
      shift[c] -= mean[c] * scale[c];
    }
    elementwise_.Apply(context.params<Elementwise::Nest>(), {context.inputs[0].data, scale, shift},
                       context.outputs[0].data, *context.threads);
    return absl::OkStatus();
  }

 private:
  static constexpr int kParameters = 4;

  const BatchNormalizationOp& op_;
  Elementwise elementwise_;
  std::array<Converter, kParameters> readers_;
};

KernelOr MakeBatch(const KernelInfo& info) {
  if (info.input_type(0) != DataType::kFloat64) {
    return NewKernel<BatchKernel<float>>(info, VectorFormula(TernaryFunction::kMulAdd));
  }
  const auto multiply_add = [](double x, double scale, double shift) { return x * scale + shift; };
  return NewKernel<BatchKernel<double>>(info, Over<double>(DataType::kFloat64, multiply_add));
}

}  // namespace

std::span<const KernelRow> NormalizationKernels() {
  static constexpr KernelRow kRows[] = {
      {"BatchNormalization", MakeBatch},
      {"InstanceNormalization", MakeStandardizing},
      {"LRN", NewKernel<LrnKernel, const KernelInfo&>},
      {"LayerNormalization", MakeStandardizing},
      {"LogSoftmax", NewKernel<SoftmaxKernel, const KernelInfo&>},
      {"RMSNormalization", MakeRms},
      {"SimplifiedLayerNormalization", MakeRms},
      {"Softmax", NewKernel<SoftmaxKernel, const KernelInfo&>},
      {"com.microsoft.EmbedLayerNormalization", MakeEmbedNormalization},
      {"com.microsoft.SkipLayerNormalization", MakeSkipNormalization},
      {"com.microsoft.SkipSimplifiedLayerNormalization", MakeSkipNormalization},
  };
  return kRows;
}

}  // namespace tenon::cpu
