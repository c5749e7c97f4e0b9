#include "core/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>

#include "core/providers/cpu/attention_contrib.h"
#include "core/providers/cpu/attention_step.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/strided_copy.h"

namespace tenon::cpu {
namespace {

using Stage = StandardAttentionOp::Stage;

class FusedAttentionKernel : public OpKernel<FusedAttentionOp> {
 public:
  explicit FusedAttentionKernel(const KernelInfo& info)
      : OpKernel(info, {.strided_inputs = {0, 1, 2, 3, 4}}) {}

  absl::Status Prepare(PrepareContext& context) const override {
    return context.params<AttentionStep>().Prepare(op(), context);
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& step = context.params<AttentionStep>();
    return step.Run(context, step.Bind(context));
  }
};

// One row of the scores that the core never holds, by plain loops. `room` is for two heads.
void ScoreRow(const AttentionProblem& problem, const QueryRow& row, Stage stage, float* room,
              std::span<float> scores) {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  const int64_t size = problem.sizes.key_size;
  const int64_t kv_head = row.head / problem.sizes.group();
  const float softcap = problem.rule.softcap;
  float* const query = room;
  float* const key = room + size;
  const auto mask_at = [&](const Heads& mask, int64_t t) {
    float value = 0;
    mask.Read(mask.OffsetOf(row.sequence, row.head, row.query) + t * mask.element.stride, 1,
              &value);
    return value;
  };

  problem.queries.Read(problem.queries.OffsetOf(row.sequence, row.head, row.query), size, query);
  for (int64_t t = 0; t < std::ssize(scores); ++t) {
    float& score = scores[t];
    problem.keys.Read(problem.keys.OffsetOf(row.sequence, kv_head, t), size, key);
    score = problem.scale * std::inner_product(query, query + size, key, 0.0F);
    if (stage >= Stage::kCapped && softcap > 0) score = softcap * std::tanh(score / softcap);
    if (stage < Stage::kMasked) continue;
    if (t < row.keys.begin || t >= row.keys.end ||
        (problem.keep.exists() && mask_at(problem.keep, t) == 0)) {
      score = kHidden;
    } else if (problem.bias.exists()) {
      score += mask_at(problem.bias, t);
    }
  }
  if (stage < Stage::kWeights) return;

  const float highest = std::max(*std::ranges::max_element(scores), kNoScore);
  for (float& score : scores) score = std::exp(score - highest);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  if (total == 0) return;
  for (float& score : scores) score = static_cast<float>(score / total);
}

class StandardAttentionKernel : public OpKernel<StandardAttentionOp> {
 public:
  explicit StandardAttentionKernel(const KernelInfo& info)
      : OpKernel(info, {.strided_inputs = {0, 1, 2, 3}}) {}

  absl::Status Prepare(PrepareContext& context) const override {
    auto& params = context.params<Params>();
    TENON_RETURN_IF_ERROR(params.step.Prepare(op(), context));
    const AttentionLayout& layout = params.step.layout();
    params.covered_keys = op().CoveredKeys(layout);
    if (context.outputs.has(StandardAttentionOp::kScores)) {
      params.row_floats = layout.sizes.keys + 2 * layout.sizes.key_size;
      params.rows_offset =
          ReserveScratch(context, context.threads * params.row_floats * sizeof(float));
    }
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const AttentionSizes& sizes = params.step.layout().sizes;
    std::span<const int64_t> lengths;
    if (context.inputs.has(StandardAttentionOp::kLengths)) {
      lengths = {context.inputs[StandardAttentionOp::kLengths].as<int64_t>(),
                 static_cast<size_t>(sizes.batch)};
    }
    for (size_t b = 0; b < lengths.size(); ++b) {
      if (lengths[b] >= 0 && lengths[b] <= sizes.keys) continue;
      return InvalidArgument("nonpad_kv_seqlen[", b, "] is ", lengths[b], " but there are ",
                             sizes.keys, " keys");
    }
    const auto extent_of = [&](int64_t b) -> Extent {
      if (lengths.empty()) return {params.covered_keys, sizes.past_keys, sizes.past_keys};
      return {std::min(lengths[b], params.covered_keys), lengths[b] - sizes.queries, 0};
    };
    const Extents extents = extent_of;

    BoundAttention bound = params.step.Bind(context);
    bound.problem.extents = &extents;
    TENON_RETURN_IF_ERROR(params.step.Run(context, bound));
    if (context.outputs.has(StandardAttentionOp::kScores)) WriteScores(context, bound.problem);
    return absl::OkStatus();
  }

 private:
  struct Params {
    AttentionStep step;
    int64_t covered_keys = 0;
    size_t rows_offset = 0;  // For each worker, what ScoreRow needs.
    int64_t row_floats = 0;
  };

  void WriteScores(const ComputeContext& context, const AttentionProblem& problem) const {
    const auto& params = context.params<Params>();
    const AttentionSizes& sizes = problem.sizes;
    const Tensor& output = context.outputs[StandardAttentionOp::kScores];
    if (output.size() == 0) return;
    context.threads->For(sizes.batch * sizes.heads, [&](int64_t task, int worker) {
      float* const scores = reinterpret_cast<float*>(context.scratch + params.rows_offset) +
                            worker * params.row_floats;
      const int64_t b = task / sizes.heads;
      for (int64_t i = 0; i < sizes.queries; ++i) {
        const QueryRow row = {b, task % sizes.heads, i,
                              problem.VisibleKeys(problem.ExtentOf(b), i)};
        ScoreRow(problem, row, op().stage(), scores + sizes.keys, {scores, scores + sizes.keys});
        problem.narrow.Copy(scores, 0, 1, output.data, (task * sizes.queries + i) * sizes.keys,
                            sizes.keys);
      }
    });
  }
};

class TensorScatterKernel : public OpKernel<TensorScatterOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& cache = context.inputs[0];
    const int axis = op().axis(cache.rank());
    context.params<Params>() = {
        .batch = cache.shape[0],
        .lanes = cache.shape.Product(1, axis),
        .capacity = cache.shape[axis],
        .count = context.inputs[1].shape[axis],
        .position_bytes = cache.shape.Product(axis + 1, cache.rank()) * cache.element_bytes()};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& p = context.params<Params>();
    const int64_t* const starts = context.inputs.has(2) ? context.inputs[2].as<int64_t>() : nullptr;
    for (int64_t b = 0; starts != nullptr && b < p.batch; ++b) {
      if (starts[b] >= 0 && (op().circular() || starts[b] <= p.capacity - p.count)) continue;
      return InvalidArgument("write_indices[", b, "] is ", starts[b], ", so ", p.count,
                             " positions do not fit a cache of ", p.capacity);
    }
    CopyDense(context.outputs[0], context.inputs[0], *context.threads);
    if (p.count == 0) return absl::OkStatus();

    const int64_t update_bytes = p.count * p.position_bytes;
    const auto write = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t i = begin; i < end; ++i) {
        const auto* const update = context.inputs[1].as<std::byte>() + i * update_bytes;
        auto* const cache = context.outputs[0].as<std::byte>() + i * p.capacity * p.position_bytes;
        const int64_t start = starts != nullptr ? starts[i / p.lanes] % p.capacity : 0;
        const int64_t before_end = std::min(p.count, p.capacity - start) * p.position_bytes;
        std::memcpy(cache + start * p.position_bytes, update, before_end);
        std::memcpy(cache, update + before_end, update_bytes - before_end);
      }
    };
    context.threads->ForRanges(p.batch * p.lanes, kCopyTaskBytes / update_bytes, write);
    return absl::OkStatus();
  }

 private:
  // The cache is [batch, lanes, capacity, position_bytes].
  struct Params {
    int64_t batch = 0;
    int64_t lanes = 0;
    int64_t capacity = 0;
    int64_t count = 0;
    int64_t position_bytes = 0;
  };
};

}  // namespace

std::span<const KernelRow> AttentionKernels() {
  static constexpr KernelRow kRows[] = {
      {"Attention", MakeAttentionKernel<StandardAttentionKernel>},
      {"TensorScatter", MakeOpKernel<TensorScatterKernel>},
      {"com.microsoft.Attention", MakeProjectedAttention},
      {"com.microsoft.GroupQueryAttention", MakeGroupQueryAttention},
      {"com.microsoft.MultiHeadAttention", MakeMultiHeadAttention},
      {"tenon.Attention", MakeAttentionKernel<FusedAttentionKernel>},
  };
  return kRows;
}

}  // namespace tenon::cpu
