#include "core/providers/cpu/attention_step.h"

#include <algorithm>
#include <cstring>

namespace tenon::cpu {
namespace {

// Elements of a present that are worth handing to a thread.
constexpr int64_t kGrain = 1 << 15;

int64_t IndexAt(const Tensor& indices, int64_t i) {
  return indices.type == DataType::kInt64 ? indices.as<int64_t>()[i] : indices.as<int32_t>()[i];
}

// `count` positions of one head.
void CopyPositions(const Converter& converter, const Heads& from, int64_t from_at, const Heads& to,
                   int64_t to_at, int64_t count) {
  const int64_t size = to.element.size;
  const bool one_run =
      from.element.stride == 1 && from.position.stride == size && to.position.stride == size;
  const int64_t step = one_run ? count : 1;
  for (int64_t t = 0; t < count; t += step) {
    converter.Copy(from.data, from_at + t * from.position.stride, from.element.stride, to.data,
                   to_at + t * to.position.stride, step * size);
  }
}

}  // namespace

size_t ReserveScratch(PrepareContext& context, size_t bytes) {
  const size_t offset = context.scratch_bytes;
  context.scratch_bytes += RoundUp(static_cast<int64_t>(bytes), kHostAlignment);
  return offset;
}

absl::Status AttentionStep::Prepare(const AttentionOp& op, PrepareContext& context) {
  TENON_ASSIGN_OR_RETURN(layout_, op.LayOut(context.inputs));
  op.LayOutResults(context.outputs, layout_);
  const AttentionSizes& sizes = layout_.sizes;
  rule_ = op.RuleFor(sizes);

  core_ = AttentionCore(sizes, context.threads);
  core_offset_ = ReserveScratch(context, core_.scratch_bytes());
  if (layout_.edits_keys || layout_.edits_values) {
    const int64_t pitch = Pitch(std::max(sizes.key_size, sizes.value_size));
    heads_offset_ = ReserveScratch(context, context.threads * pitch * sizeof(float));
  }

  hidden_ = {};
  const auto hide = [&](const HeadLayout& added, HiddenPresent& hidden) -> absl::Status {
    const Dims shape = {sizes.batch, sizes.kv_heads, sizes.keys, added.element.size};
    TENON_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(added.type, shape));
    hidden = {added.Dense(sizes.keys), ReserveScratch(context, bytes)};
    return absl::OkStatus();
  };
  const bool has_past = layout_.past_key.exists();
  if (!layout_.present_key.exists() && (has_past || layout_.edits_keys)) {
    TENON_RETURN_IF_ERROR(hide(layout_.key, hidden_[0]));
  }
  if (!layout_.present_value.exists() && (has_past || layout_.edits_values)) {
    TENON_RETURN_IF_ERROR(hide(layout_.value, hidden_[1]));
  }
  return absl::OkStatus();
}

BoundAttention AttentionStep::Bind(const ComputeContext& context, void* projection) const {
  const auto projected = [&](const HeadLayout& layout) {
    return projection != nullptr ? Heads(layout, projection) : Heads::In(context.inputs, layout);
  };
  const auto bind = [&](const HeadLayout& past, const HeadLayout& added, const HeadLayout& present,
                        const HiddenPresent& hidden) {
    return CacheUpdate{Heads::In(context.inputs, past), projected(added),
                       hidden.layout.exists()
                           ? Heads(hidden.layout, context.scratch + hidden.offset)
                           : Heads::In(context.outputs, present)};
  };
  const auto attended = [&](const CacheUpdate& update) {
    Heads heads = update.present.exists() ? update.present : update.added;
    if (update.in_place() && context.origins.rows != nullptr) {
      heads.origins = context.origins;
      heads.reordered_positions = layout_.sizes.past_keys;
    }
    return heads;
  };
  const CacheUpdate keys = bind(layout_.past_key, layout_.key, layout_.present_key, hidden_[0]);
  const CacheUpdate values =
      bind(layout_.past_value, layout_.value, layout_.present_value, hidden_[1]);
  return {{.sizes = layout_.sizes,
           .rule = rule_,
           .scale = *rule_.scale,
           .queries = projected(layout_.query),
           .keys = attended(keys),
           .values = attended(values),
           .bias = Heads::In(context.inputs, layout_.bias),
           .keep = Heads::In(context.inputs, layout_.keep),
           .output = Heads::In(context.outputs, layout_.output),
           .narrow = Converter(DataType::kFloat32, layout_.output.type)},
          keys,
          values};
}

absl::Status AttentionStep::Run(const ComputeContext& context, const BoundAttention& bound) const {
  TENON_RETURN_IF_ERROR(CheckUpdate(context, bound.problem, bound.keys));
  TENON_RETURN_IF_ERROR(CheckUpdate(context, bound.problem, bound.values));
  Update(context, bound.problem, bound.keys);
  Update(context, bound.problem, bound.values);
  core_.Run(bound.problem, *context.threads, context.scratch + core_offset_);
  return absl::OkStatus();
}

absl::Status AttentionStep::CheckUpdate(const ComputeContext& context,
                                        const AttentionProblem& problem,
                                        const CacheUpdate& update) const {
  const AttentionSizes& sizes = layout_.sizes;
  if (sizes.past_keys == 0) return absl::OkStatus();
  if (update.in_place() && context.origins.rows != nullptr) {
    // Another sequence may be reading that position of this row.
    for (int64_t b = 0; b < sizes.batch; ++b) {
      const int64_t first = problem.ExtentOf(b).first_new_key;
      if (first >= sizes.past_keys) continue;
      return InvalidArgument("sequence ", b, " would overwrite position ", first, " of a past of ",
                             sizes.past_keys, ", which reordered beams share");
    }
  }
  if (!update.in_place() && layout_.beams >= 0) {
    const int64_t rows = update.past.batch.size;
    for (int64_t b = 0; b < sizes.batch; ++b) {
      const int64_t row = IndexAt(context.inputs[layout_.beams], b);
      if (row >= -rows && row < rows) continue;
      return InvalidArgument("beam_idx[", b, "] is ", row, " but the past has ", rows, " rows");
    }
  }
  return absl::OkStatus();
}

void AttentionStep::Update(const ComputeContext& context, const AttentionProblem& problem,
                           const CacheUpdate& update) const {
  const AttentionSizes& sizes = layout_.sizes;
  const Heads& past = update.past;
  const Heads& added = update.added;
  const Heads& present = update.present;
  const int64_t size = present.element.size;
  if (!present.exists() || size == 0 || sizes.keys == 0) return;

  const bool copies_past = !update.in_place() && sizes.past_keys > 0;
  const Converter from_past = copies_past ? Converter(past.type, present.type) : Converter();
  const Converter from_added(update.edit ? DataType::kFloat32 : added.type, present.type);
  const auto update_head = [&](int64_t b, int64_t h, int worker) {
    const auto at = [&](int64_t t) { return present.OffsetOf(b, h, t); };
    if (copies_past) {
      int64_t row = layout_.beams >= 0 ? IndexAt(context.inputs[layout_.beams], b) : b;
      if (row < 0) row += past.batch.size;
      CopyPositions(from_past, past, past.OffsetOf(row, h, 0), present, at(0), sizes.past_keys);
    }
    const int64_t first = problem.ExtentOf(b).first_new_key;
    if (update.edit == nullptr) {
      CopyPositions(from_added, added, added.OffsetOf(b, h, 0), present, at(first), sizes.new_keys);
    } else {
      float* const head =
          reinterpret_cast<float*>(context.scratch + heads_offset_) + worker * Pitch(size);
      for (int64_t t = 0; t < sizes.new_keys; ++t) {
        added.Read(added.OffsetOf(b, h, t), size, head);
        (*update.edit)(b, h, t, head);
        from_added.Copy(head, 0, 1, present.data, at(first + t), size);
      }
    }
    // What a short sequence leaves of the present's growth.
    for (int64_t t = std::max(first + sizes.new_keys, sizes.past_keys); t < sizes.keys; ++t) {
      std::memset(present.data + at(t) * present.element_bytes, 0, size * present.element_bytes);
    }
  };

  const int64_t written = std::max<int64_t>(update.in_place() ? sizes.new_keys : sizes.keys, 1);
  context.threads->ForRanges(sizes.batch * sizes.kv_heads, kGrain / written / size,
                             [&](int64_t begin, int64_t end, int worker) {
                               for (int64_t i = begin; i < end; ++i) {
                                 update_head(i / sizes.kv_heads, i % sizes.kv_heads, worker);
                               }
                             });
}

}  // namespace tenon::cpu
