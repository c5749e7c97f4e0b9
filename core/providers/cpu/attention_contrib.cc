#include "core/providers/cpu/attention_contrib.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/ops/attention_contrib.h"
#include "core/providers/cpu/attention_step.h"
#include "core/providers/cpu/gemm.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/rotate.h"

namespace tenon::cpu {
namespace {

// A dense input as floats, which are in scratch if it is of another type.
class FloatInput {
 public:
  FloatInput() = default;
  FloatInput(PrepareContext& context, int index) {
    if (!context.inputs.has(index)) return;
    index_ = index;
    if (context.inputs[index].type != DataType::kFloat32) {
      offset_ = ReserveScratch(context, context.inputs[index].size() * sizeof(float));
    }
  }

  // Null if the input is omitted.
  const float* Read(const ComputeContext& context) const {
    if (index_ < 0) return nullptr;
    const Tensor& input = context.inputs[index_];
    if (!offset_) return input.as<float>();
    auto* const floats = reinterpret_cast<float*>(context.scratch + *offset_);
    Converter(input.type, DataType::kFloat32).Copy(input.data, 0, 1, floats, 0, input.size());
    return floats;
  }

 private:
  int index_ = -1;
  std::optional<size_t> offset_;
};

// Where GroupQueryAttention's new tokens stand, according to its inputs.
class TokenPositions {
 public:
  using enum GroupQueryAttentionOp::Input;

  TokenPositions(Args inputs, const AttentionSizes& sizes)
      : sizes_(sizes),
        total_(*inputs[kTotalLength].as<int32_t>()),
        last_positions_(inputs[kLastPositions].as<int32_t>()),
        ids_(inputs.has(kPositions) ? inputs[kPositions].as<int64_t>() : nullptr) {}

  Extent ExtentOf(int64_t sequence) const {
    const int64_t length = int64_t{last_positions_[sequence]} + 1;
    const int64_t first = is_first_prompt() ? 0 : length - sizes_.queries;
    return {length, first, first};
  }

  // In a first prompt, all sequences count on from the first of position_ids.
  int64_t TableRow(int64_t sequence, int64_t token) const {
    if (ids_ == nullptr) return ExtentOf(sequence).first_query + token;
    return is_first_prompt() ? ids_[0] + token : ids_[sequence * sizes_.queries + token];
  }

  absl::Status CheckLengths() const {
    for (int64_t b = 0; b < sizes_.batch; ++b) {
      const Extent extent = ExtentOf(b);
      const auto fail = [&](const auto&... reason) {
        return InvalidArgument("seqlens_k[", b, "] is ", extent.length - 1, ", ", reason...);
      };
      if (extent.length < 0 || extent.first_query < 0) {
        return fail("which leaves no room for ", sizes_.queries, " new tokens");
      }
      if (extent.length > total_) return fail("but total_sequence_length is ", total_);
      if (extent.first_query > sizes_.past_keys) {
        return fail("but the past holds only ", sizes_.past_keys, " positions");
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckTableRows(int64_t rows) const {
    for (int64_t i = 0; i < sizes_.batch * sizes_.queries; ++i) {
      const int64_t row = TableRow(i / sizes_.queries, i % sizes_.queries);
      if (row >= 0 && row < rows) continue;
      return InvalidArgument("position ", row, " is outside the ", rows, " rows of cos_cache");
    }
    return absl::OkStatus();
  }

 private:
  // Its sequences start at position 0, and are padded on the right.
  bool is_first_prompt() const { return total_ == sizes_.queries; }

  const AttentionSizes& sizes_;
  int64_t total_;
  const int32_t* last_positions_;
  const int64_t* ids_;  // Optional.
};

class GroupQueryAttentionKernel : public OpKernel<GroupQueryAttentionOp> {
 public:
  using enum GroupQueryAttentionOp::Input;

  explicit GroupQueryAttentionKernel(const KernelInfo& info)
      : OpKernel(info, {.strided_inputs = {kQuery, kKey, kValue, kBias}}),
        widen_(info.input_type(kQuery), DataType::kFloat32) {}

  absl::Status Prepare(PrepareContext& context) const override {
    if (op().rotates() && context.inputs[kCos].shape[1] > kMostPairs) {
      return NotImplemented("cos_cache may have at most ", kMostPairs, " columns");
    }
    return context.params<AttentionStep>().Prepare(op(), context);
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    const auto& step = context.params<AttentionStep>();
    const TokenPositions positions(inputs, step.layout().sizes);
    TENON_RETURN_IF_ERROR(positions.CheckLengths());

    BoundAttention bound = step.Bind(context);
    const auto extent_of = [&](int64_t sequence) { return positions.ExtentOf(sequence); };
    const Extents extents = extent_of;
    bound.problem.extents = &extents;

    const auto rotate = [&](int64_t sequence, int64_t /*head*/, int64_t token, float* elements) {
      Rotate(inputs, positions.TableRow(sequence, token), elements);
    };
    const HeadEdit edit = rotate;
    if (op().rotates()) {
      TENON_RETURN_IF_ERROR(positions.CheckTableRows(inputs[kCos].shape[0]));
      bound.problem.edit_query = bound.keys.edit = &edit;
    }

    float zero = 0;
    if (inputs.has(kSinks)) {
      bound.problem.sinks = Heads::In(
          inputs, {.argument = kSinks, .type = inputs[kSinks].type, .head = {.stride = 1}});
    } else if (op().smooth()) {
      bound.problem.sinks = Heads({.argument = kSinks, .type = DataType::kFloat32}, &zero);
    }
    return step.Run(context, bound);
  }

 private:
  static constexpr int64_t kMostPairs = 1024;

  void Rotate(Args inputs, int64_t row, float* head) const {
    const int64_t pairs = inputs[kCos].shape[1];
    std::array<float, kMostPairs> cos;
    std::array<float, kMostPairs> sin;
    const auto read = [&](const Tensor& table, float* room) {
      return static_cast<const float*>(widen_.Read(table.data, row * pairs, 1, pairs, room).data);
    };
    rotate_({.pairs = pairs, .interleaved = op().interleaved()}, read(inputs[kCos], cos.data()),
            read(inputs[kSin], sin.data()), head);
  }

  Converter widen_;
  RotateFunction rotate_ = ChooseRotate();
};

// An AttentionStep that also takes a padding mask of ends and starts, which it spells out.
class PaddedStep {
 public:
  absl::Status Prepare(const PaddedAttentionOp& op, PrepareContext& context) {
    TENON_RETURN_IF_ERROR(step_.Prepare(op, context));
    const int padding = op.padding_input();
    bounds_ = context.inputs.has(padding) && !layout().keep.exists() ? padding : -1;
    if (bounds_ >= 0) {
      TENON_ASSIGN_OR_RETURN(const size_t bytes,
                             ByteSize(DataType::kBool, {sizes().batch, sizes().keys}));
      keep_offset_ = ReserveScratch(context, bytes);
    }
    return absl::OkStatus();
  }

  const AttentionLayout& layout() const { return step_.layout(); }
  const AttentionSizes& sizes() const { return layout().sizes; }

  BoundAttention Bind(const ComputeContext& context, void* projection = nullptr) const {
    return step_.Bind(context, projection);
  }

  absl::Status Run(const ComputeContext& context, BoundAttention& bound) const {
    // A lone query sees every key, even if several are new.
    if (sizes().queries == 1) bound.problem.rule.reach_ahead = ScoreRule::kUnlimited;
    if (bounds_ >= 0) {
      TENON_ASSIGN_OR_RETURN(bound.problem.keep, SpellOut(context));
    }
    return step_.Run(context, bound);
  }

 private:
  absl::StatusOr<Heads> SpellOut(const ComputeContext& context) const {
    const int64_t batch = sizes().batch;
    const int64_t keys = sizes().keys;
    const Tensor& bounds = context.inputs[bounds_];
    auto* const keep = reinterpret_cast<bool*>(context.scratch + keep_offset_);
    for (int64_t b = 0; b < batch; ++b) {
      const int64_t end = bounds.as<int32_t>()[b];
      const int64_t start = bounds.size() > batch ? bounds.as<int32_t>()[batch + b] : 0;
      if (std::min(start, end) < 0 || std::max(start, end) > keys) {
        return InvalidArgument("the padding mask keeps keys ", start, " to ", end, " of sequence ",
                               b, " but there are ", keys);
      }
      for (int64_t t = 0; t < keys; ++t) keep[b * keys + t] = t >= start && t < end;
    }
    return Heads({.argument = bounds_,
                  .type = DataType::kBool,
                  .batch = {batch, keys},
                  .element = {keys, 1}},
                 keep);
  }

  AttentionStep step_;
  int bounds_ = -1;  // The input, if it has that form.
  size_t keep_offset_ = 0;
};

class MultiHeadAttentionKernel : public OpKernel<MultiHeadAttentionOp> {
 public:
  explicit MultiHeadAttentionKernel(const KernelInfo& info)
      : OpKernel(info, {.strided_inputs = {0, 1, 2, PaddedAttentionOp::kBias}}) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& params = context.params<Params>();
    params.bias = FloatInput(context, MultiHeadAttentionOp::kProjectionBias);
    return params.step.Prepare(op(), context);
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const AttentionSizes& sizes = params.step.sizes();
    const float* const bias = params.bias.Read(context);
    const auto adder = [&](int64_t part, int64_t size) {
      const int64_t first = part * sizes.heads * sizes.key_size;
      return [=](int64_t /*sequence*/, int64_t head, int64_t /*position*/, float* elements) {
        for (int64_t i = 0; i < size; ++i) elements[i] += bias[first + head * size + i];
      };
    };
    const std::array adders = {adder(0, sizes.key_size), adder(1, sizes.key_size),
                               adder(2, sizes.value_size)};
    const std::array<HeadEdit, 3> edits = {adders[0], adders[1], adders[2]};

    BoundAttention bound = params.step.Bind(context);
    if (bias != nullptr) bound.problem.edit_query = &edits[0];
    if (params.step.layout().edits_keys) bound.keys.edit = &edits[1];
    if (params.step.layout().edits_values) bound.values.edit = &edits[2];
    return params.step.Run(context, bound);
  }

 private:
  struct Params {
    PaddedStep step;
    FloatInput bias;
  };
};

// Null unless input 1 is a constant matrix of floats.
const Weight* PackProjection(const KernelInfo& info, const GemmRoutines& routines) {
  const Constant* const weights = info.constant(1);
  if (weights == nullptr || weights->type() != DataType::kFloat32 || weights->shape().size() != 2) {
    return nullptr;
  }
  const PackedShape shape = {1, weights->shape()[0], weights->shape()[1], routines.panel_width};
  return PackWeights(routines, *weights, shape, false, info.weights);
}

class ProjectedAttentionKernel : public OpKernel<ProjectedAttentionOp> {
 public:
  explicit ProjectedAttentionKernel(const KernelInfo& info)
      : ProjectedAttentionKernel(info, PackProjection(info, ChooseGemmRoutines())) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& params = context.params<Params>();
    TENON_RETURN_IF_ERROR(params.step.Prepare(op(), context));
    for (int i = 0; i < 3; ++i) params.inputs[i] = FloatInput(context, i);
    const Dims& weights = context.inputs[1].shape;
    params.shape = {1, context.inputs[0].shape.Product(0, 2), weights[1], weights[0]};
    params.gemm.reset();
    if (params.shape.m > 0) {
      params.gemm = Gemm(routines_, params.shape, {packed_ ? Weights::kB : Weights::kNeither},
                         context.threads);
      params.gemm_offset = ReserveScratch(context, params.gemm->scratch_bytes());
    }
    params.projection_offset =
        ReserveScratch(context, params.shape.m * params.shape.n * sizeof(float));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const Product product = {
        .a = {params.inputs[0].Read(context), params.shape.k, 1},
        .b = {packed_ ? packed_->as<float>() : params.inputs[1].Read(context), params.shape.n, 1},
        .bias = {params.inputs[2].Read(context), 0, 1},
        .c = reinterpret_cast<float*>(context.scratch + params.projection_offset)};
    if (params.gemm) {
      params.gemm->Run(*context.threads, context.scratch + params.gemm_offset,
                       [&](int64_t /*index*/) { return product; });
    }
    BoundAttention bound = params.step.Bind(context, product.c);
    return params.step.Run(context, bound);
  }

 private:
  struct Params {
    PaddedStep step;
    std::array<FloatInput, 3> inputs;
    GemmShape shape;
    std::optional<Gemm> gemm;  // Absent without new tokens.
    size_t gemm_offset = 0;
    size_t projection_offset = 0;
  };

  ProjectedAttentionKernel(const KernelInfo& info, const Weight* packed)
      : OpKernel(info, {.strided_inputs = {PaddedAttentionOp::kBias},
                        .packed_inputs = packed ? InputSet{1} : InputSet()}),
        packed_(packed) {}

  const GemmRoutines& routines_ = ChooseGemmRoutines();
  const Weight* packed_;  // May be null.
};

bool OutputsScores(const Node& node) {
  return node.outputs.size() > 3 && node.outputs[3] != kOmitted;
}

}  // namespace

KernelOr MakeGroupQueryAttention(const KernelInfo& info) {
  if (OutputsScores(info.node)) return NotImplemented("output output_qk is not supported");
  return MakeAttentionKernel<GroupQueryAttentionKernel>(info);
}

KernelOr MakeMultiHeadAttention(const KernelInfo& info) {
  if (OutputsScores(info.node)) return NotImplemented("output qk is not supported");
  return MakeAttentionKernel<MultiHeadAttentionKernel>(info);
}

KernelOr MakeProjectedAttention(const KernelInfo& info) {
  return MakeAttentionKernel<ProjectedAttentionKernel>(info);
}

}  // namespace tenon::cpu
