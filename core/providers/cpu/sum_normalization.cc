#include "core/providers/cpu/sum_normalization.h"

#include <algorithm>
#include <string_view>

#include "core/common/loop_nest.h"
#include "core/ops/sum_normalization.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/normalization_loops.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kGrain = 16384;  // Elements in one task.

// One row of a dense tensor, along its last axis.
struct Row {
  const Tensor* tensor = nullptr;  // Null for a row that is left out.
  int64_t index = 0;

  int64_t offset() const { return index * tensor->shape.back(); }
};

Row RowOf(Args args, int position, int64_t index = 0) {
  return {args.has(position) ? &args[position] : nullptr, index};
}

// result = normalized(a + b + c) * gamma + beta.
struct RowSum {
  Row a;
  Row b;
  Row c;  // Optional, as are `beta` and `sum`.
  Row gamma;
  Row beta;
  Row result;  // May be the same bytes as `a` or `b`.
  Row sum;
};

// Computes RowSums in float. Only narrow floats need scratch.
class SumNormalizer {
 public:
  SumNormalizer(DataType type, bool centres, float epsilon)
      : reader_(type, DataType::kFloat32),
        writer_(DataType::kFloat32, type),
        add_(VectorFormula(BinaryFunction::kAdd).loop),
        normalize_(NormalizationLoopsFor(DataType::kFloat32).ForRows(centres)),
        epsilon_(epsilon) {}

  size_t ScratchBytes(const PrepareContext& context) const {
    return context.threads * kBuffers * BufferBytes(context.outputs[0].shape.back());
  }

  // Calls `body(index, scratch)` for each row of output 0.
  template <typename Body>
  void ForEachRow(const ComputeContext& context, const Body& body) const {
    const Dims& shape = context.outputs[0].shape;
    const auto work = [&](int64_t begin, int64_t end, int worker) {
      std::byte* scratch = context.scratch + worker * kBuffers * BufferBytes(shape.back());
      for (int64_t row = begin; row < end; ++row) body(row, scratch);
    };
    context.threads->ForRanges(shape.Product(0, shape.size() - 1), kGrain / (shape.back() + 1),
                               work);
  }

  RowStatistics Normalize(const RowSum& rows, std::byte* scratch) const {
    static constexpr float kZero = 0;
    const int64_t count = rows.result.tensor->shape.back();
    const auto read = [&](const Row& row, int buffer) {
      if (row.tensor == nullptr) return Operand{&kZero, 0};
      return reader_.Read(row.tensor->data, row.offset(), 1, count,
                          scratch + buffer * BufferBytes(count));
    };
    const auto destination = [&](const Row& row) {
      return writer_.Destination(row.tensor->data, row.offset(), scratch);
    };
    const auto flush = [&](const Row& row) {
      writer_.Flush(scratch, row.tensor->data, row.offset(), count);
    };

    void* sum = destination(rows.sum.tensor != nullptr ? rows.sum : rows.result);
    add_({{read(rows.a, 0), read(rows.b, 1)}, sum, count});
    if (rows.c.tensor != nullptr) add_({{Operand{sum}, read(rows.c, 1)}, sum, count});
    if (rows.sum.tensor != nullptr) flush(rows.sum);
    const RowStatistics statistics = normalize_(
        {{Operand{sum}, read(rows.gamma, 1), read(rows.beta, 2)}, destination(rows.result), count},
        epsilon_);
    flush(rows.result);
    return statistics;
  }

 private:
  static constexpr int kBuffers = 3;

  int64_t BufferBytes(int64_t count) const {
    return reader_.changes_type() ? RoundUp(count * int64_t{sizeof(float)}, 64) : 0;
  }

  Converter reader_;
  Converter writer_;
  Loop add_;
  RowLoop normalize_;
  float epsilon_;
};

class SkipKernel : public Kernel {
 public:
  explicit SkipKernel(const KernelInfo& info)
      : op_(info.op_as<SkipNormalizationOp>()),
        normalizer_(info.input_type(kInput), op_.centres(), op_.epsilon()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const auto rows_of = [&](int input) {
      return context.inputs[input].shape.Slice(0, context.inputs[input].rank() - 1);
    };
    const Dims rows = rows_of(kInput);
    const Dims skips = rows_of(kSkip);
    context.params<SkipRows>() = {rows,
                                  {BroadcastStrides(skips, DenseStrides(skips), rows.size())}};
    context.scratch_bytes = normalizer_.ScratchBytes(context);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    const Args outputs = context.outputs;
    const auto& skip_rows = context.params<SkipRows>();
    normalizer_.ForEachRow(context, [&](int64_t row, std::byte* scratch) {
      const RowStatistics statistics =
          normalizer_.Normalize({.a = RowOf(inputs, kInput, row),
                                 .b = RowOf(inputs, kSkip, skip_rows.OffsetsAt(row)[0]),
                                 .c = RowOf(inputs, op_.bias_input()),
                                 .gamma = RowOf(inputs, kGamma),
                                 .beta = op_.centres() ? RowOf(inputs, kBeta) : Row(),
                                 .result = RowOf(outputs, kResult, row),
                                 .sum = RowOf(outputs, kSum, row)},
                                scratch);
      if (outputs.has(kMean)) outputs[kMean].as<float>()[row] = statistics.mean;
      if (outputs.has(kInverseDeviation)) {
        outputs[kInverseDeviation].as<float>()[row] = statistics.inverse_deviation;
      }
    });
    return absl::OkStatus();
  }

 private:
  using enum SkipNormalizationOp::Input;
  using enum SkipNormalizationOp::Output;
  using SkipRows = LoopNest<1>;  // From a row of the input to its row of skip.

  const SkipNormalizationOp& op_;
  SumNormalizer normalizer_;
};

class EmbedKernel : public Kernel {
 public:
  explicit EmbedKernel(const KernelInfo& info)
      : normalizer_(info.input_type(kWords), /*centres=*/true,
                    info.op_as<EmbedNormalizationOp>().epsilon()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    context.scratch_bytes = normalizer_.ScratchBytes(context);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    const Args outputs = context.outputs;
    TENON_RETURN_IF_ERROR(CheckIds(inputs, kWordIds, kWords, "word"));
    TENON_RETURN_IF_ERROR(CheckIds(inputs, kPositionIds, kPositions, "position"));
    TENON_RETURN_IF_ERROR(CheckIds(inputs, kSegmentIds, kSegments, "segment"));

    const int64_t tokens = inputs[kWordIds].shape[1];
    normalizer_.ForEachRow(context, [&](int64_t row, std::byte* scratch) {
      // Ids for one sequence serve them all.
      const auto look_up = [&](int table, int ids) {
        return RowOf(
            inputs, table,
            inputs.has(ids) ? inputs[ids].as<int32_t>()[row % inputs[ids].size()] : row % tokens);
      };
      normalizer_.Normalize({.a = look_up(kWords, kWordIds),
                             .b = look_up(kPositions, kPositionIds),
                             .c = look_up(kSegments, kSegmentIds),
                             .gamma = RowOf(inputs, kGamma),
                             .beta = RowOf(inputs, kBeta),
                             .result = RowOf(outputs, kResult, row),
                             .sum = RowOf(outputs, kSum, row)},
                            scratch);
    });
    if (outputs.has(kMaskIndex)) CountOnes(inputs, outputs[kMaskIndex]);
    return absl::OkStatus();
  }

 private:
  using enum EmbedNormalizationOp::Input;
  using enum EmbedNormalizationOp::Output;

  static absl::Status CheckIds(Args inputs, int ids, int table, std::string_view noun) {
    if (!inputs.has(ids)) return absl::OkStatus();
    const int64_t rows = inputs[table].shape[0];
    for (const int32_t id : std::span(inputs[ids].as<int32_t>(), inputs[ids].size())) {
      if (id < 0 || id >= rows) {
        return InvalidArgument(noun, " id ", id, " is outside its table, which has ", rows,
                               " rows");
      }
    }
    return absl::OkStatus();
  }

  static void CountOnes(Args inputs, const Tensor& counts) {
    const int64_t tokens = inputs.has(kMask) ? inputs[kMask].shape[1] : 0;
    const int32_t* mask = inputs.has(kMask) ? inputs[kMask].as<int32_t>() : nullptr;
    for (int64_t i = 0; i < counts.size(); ++i, mask += tokens) {
      counts.as<int32_t>()[i] = std::count(mask, mask + tokens, 1);
    }
  }

  SumNormalizer normalizer_;
};

}  // namespace

KernelOr MakeSkipNormalization(const KernelInfo& info) { return NewKernel<SkipKernel>(info); }
KernelOr MakeEmbedNormalization(const KernelInfo& info) { return NewKernel<EmbedKernel>(info); }

}  // namespace tenon::cpu
