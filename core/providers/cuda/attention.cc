#include "core/providers/cuda/attention.h"

#include <array>

#include "core/ops/attention_contrib.h"
#include "core/providers/cuda/copy.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

Heads HeadsAt(void* data, const HeadLayout& layout) {
  if (data != nullptr) {
    data = static_cast<std::byte*>(data) + layout.offset * BitsPerElement(layout.type) / 8;
  }
  return {{data, layout.type},
          layout.batch.stride,
          layout.head.stride,
          layout.position.stride,
          layout.element.stride};
}

Heads HeadsIn(Args arguments, const HeadLayout& layout) {
  return layout.exists() ? HeadsAt(arguments[layout.argument].data, layout) : Heads();
}

// Makes the presents and attends over them. As it is, it serves tenon.Attention.
class AttentionKernel : public Kernel {
 public:
  explicit AttentionKernel(const KernelInfo& info, InputSet strided = {0, 1, 2, 3, 4})
      : Kernel({.strided_inputs = strided}), op_(info.op_as<AttentionOp>()) {}

  absl::Status Prepare(PrepareContext& context) const final {
    Params& params = context.params<Params>() = {};
    AttentionLayout& layout = params.layout;
    TENON_ASSIGN_OR_RETURN(layout, op_.LayOut(context.inputs));
    op_.LayOutResults(context.outputs, layout);
    const AttentionSizes& sizes = layout.sizes;
    params.limit = KeyLimit(context.inputs, layout);
    context.scratch_bytes = AttentionScratchBytes(sizes);

    const auto hide = [&](const HeadLayout& added, HiddenPresent& hidden) -> absl::Status {
      const Dims shape = {sizes.batch, sizes.kv_heads, sizes.keys, added.element.size};
      TENON_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(added.type, shape));
      const size_t offset = RoundUp(static_cast<int64_t>(context.scratch_bytes), kDeviceAlignment);
      hidden = {added.Dense(sizes.keys), offset};
      context.scratch_bytes = offset + bytes;
      return absl::OkStatus();
    };
    const bool has_past = layout.past_key.exists();
    if (!layout.present_key.exists() && (has_past || layout.edits_keys)) {
      TENON_RETURN_IF_ERROR(hide(layout.key, params.hidden[0]));
    }
    if (!layout.present_value.exists() && has_past) {
      TENON_RETURN_IF_ERROR(hide(layout.value, params.hidden[1]));
    }
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const final {
    const auto& [layout, hidden, limit] = context.params<Params>();
    const Args inputs = context.inputs;
    const auto present = [&](const HeadLayout& output, const HiddenPresent& instead) {
      return instead.layout.exists() ? HeadsAt(context.scratch + instead.offset, instead.layout)
                                     : HeadsIn(context.outputs, output);
    };
    const bool has_beams = layout.beams >= 0;
    const Append append = {
        .pasts = {HeadsIn(inputs, layout.past_key), HeadsIn(inputs, layout.past_value)},
        .added = {HeadsIn(inputs, layout.key), HeadsIn(inputs, layout.value)},
        .presents = {present(layout.present_key, hidden[0]),
                     present(layout.present_value, hidden[1])},
        .beams = has_beams ? inputs[layout.beams].data : nullptr,
        .wide_beams = has_beams && inputs[layout.beams].type == DataType::kInt64,
        .past_rows = layout.past_key.batch.size};
    const auto attended = [&](int i) {
      return append.presents[i].data != nullptr ? append.presents[i] : append.added[i];
    };
    const auto origins = [&](int i) {
      const bool in_place = append.presents[i].data == append.pasts[i].data;
      return in_place && layout.sizes.past_keys > 0 ? context.origins.rows : nullptr;
    };

    const ScoreRule rule = op_.RuleFor(layout.sizes);
    AttentionProblem problem = {.sizes = layout.sizes,
                                .rule = rule,
                                .scale = rule.scale.value_or(1),
                                .extents = {.limit = limit},
                                .queries = HeadsIn(inputs, layout.query),
                                .keys = attended(0),
                                .values = attended(1),
                                .bias = HeadsIn(inputs, layout.bias),
                                .keep = HeadsIn(inputs, layout.keep),
                                .output = HeadsIn(context.outputs, layout.output),
                                .fault = StreamOf(context).fault};
    problem.keys.origins = origins(0);
    problem.values.origins = origins(1);
    problem.origins_stride = context.origins.stride;
    AddOwnInputs(inputs, problem);
    cudaStream_t stream = StreamOf(context).stream;
    TENON_RETURN_IF_ERROR(LaunchStatus(LaunchAppend(stream, problem, append)));
    return LaunchStatus(LaunchAttention(stream, problem, context.scratch));
  }

 protected:
  template <typename T>
  const T& op_as() const {
    return static_cast<const T&>(op_);
  }

 private:
  // A present that no output holds, but that must exist all the same.
  struct HiddenPresent {
    HeadLayout layout;
    size_t offset = 0;
  };

  struct Params {
    AttentionLayout layout;
    std::array<HiddenPresent, 2> hidden;
    int64_t limit = 0;
  };

  virtual int64_t KeyLimit(Args /*inputs*/, const AttentionLayout& layout) const {
    return layout.sizes.keys;
  }
  virtual void AddOwnInputs(Args /*inputs*/, AttentionProblem& /*problem*/) const {}

  const AttentionOp& op_;
};

class StandardAttentionKernel final : public AttentionKernel {
 public:
  explicit StandardAttentionKernel(const KernelInfo& info) : AttentionKernel(info, {0, 1, 2, 3}) {}

 private:
  int64_t KeyLimit(Args /*inputs*/, const AttentionLayout& layout) const override {
    return op_as<StandardAttentionOp>().CoveredKeys(layout);
  }

  void AddOwnInputs(Args inputs, AttentionProblem& problem) const override {
    problem.extents.lengths =
        static_cast<const int64_t*>(DataOrNull(inputs, StandardAttentionOp::kLengths));
  }
};

class GroupQueryAttentionKernel final : public AttentionKernel {
 public:
  using enum GroupQueryAttentionOp::Input;

  explicit GroupQueryAttentionKernel(const KernelInfo& info)
      : AttentionKernel(info, {kQuery, kKey, kValue, kBias}) {}

 private:
  int64_t KeyLimit(Args inputs, const AttentionLayout& /*layout*/) const override {
    return *inputs[kTotalLength].as<int32_t>();
  }

  void AddOwnInputs(Args inputs, AttentionProblem& problem) const override {
    const auto& op = op_as<GroupQueryAttentionOp>();
    problem.extents.last_positions = inputs[kLastPositions].as<int32_t>();
    problem.has_sinks = inputs.has(kSinks) || op.smooth();
    problem.sinks = FloatsOf(inputs, kSinks);
    if (!op.rotates()) return;
    problem.rotation = {.cos = FloatsOf(inputs, kCos),
                        .sin = FloatsOf(inputs, kSin),
                        .positions = static_cast<const int64_t*>(DataOrNull(inputs, kPositions)),
                        .rows = inputs[kCos].shape[0],
                        .pairs = inputs[kCos].shape[1],
                        .interleaved = op.interleaved()};
  }
};

template <typename T>
KernelOr MakeAttention(const KernelInfo& info) {
  for (const size_t i : {0, 2}) {
    if (info.has_input(i) && !IsFloat(info.input_type(i))) return NoKernelFor(info.input_type(i));
  }
  return NewKernel<T>(info);
}

KernelOr MakeStandardAttention(const KernelInfo& info) {
  const std::vector<ValueId>& outputs = info.node.outputs;
  if (outputs.size() > StandardAttentionOp::kScores && outputs.back() != kOmitted) {
    return NotImplemented("no kernel outputs the scores");
  }
  if (info.has_input(3) && info.input_type(3) != DataType::kBool && !IsFloat(info.input_type(3))) {
    return NotImplemented("no kernel for a mask of ", info.input_type(3));
  }
  return MakeAttention<StandardAttentionKernel>(info);
}

class TensorScatterKernel final : public Kernel {
 public:
  explicit TensorScatterKernel(const TensorScatterOp& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& cache = context.inputs[0];
    const int axis = op_.axis(cache.rank());
    context.params<Params>() = {PlanCopy(cache, cache),
                                {.element_bytes = static_cast<int>(cache.element_bytes()),
                                 .batch = cache.shape[0],
                                 .lanes = cache.shape.Product(1, axis),
                                 .capacity = cache.shape[axis],
                                 .count = context.inputs[1].shape[axis],
                                 .width = cache.shape.Product(axis + 1, cache.rank()),
                                 .circular = op_.circular()}};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& [copy, scatter] = context.params<Params>();
    const auto& [stream, fault] = StreamOf(context);
    void* const cache = context.outputs[0].data;
    TENON_RETURN_IF_ERROR(LaunchStatus(LaunchCopy(stream, copy, cache, context.inputs[0].data)));
    return LaunchStatus(LaunchScatter(stream, scatter, cache, context.inputs[1].data,
                                      static_cast<const int64_t*>(DataOrNull(context.inputs, 2)),
                                      fault));
  }

 private:
  struct Params {
    CopyPlan copy;
    Scatter scatter;
  };

  const TensorScatterOp& op_;
};

}  // namespace

std::span<const KernelRow> AttentionKernels() {
  static constexpr KernelRow kRows[] = {
      {"Attention", MakeStandardAttention},
      {"TensorScatter", MakeForAnyType<TensorScatterKernel, TensorScatterOp>},
      {"com.microsoft.GroupQueryAttention", MakeAttention<GroupQueryAttentionKernel>},
      {"tenon.Attention", MakeAttention<AttentionKernel>},
  };
  return kRows;
}

}  // namespace tenon::cuda
