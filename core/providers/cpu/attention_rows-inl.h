// How both paths of attention read heads and masks, and write a result.

#if defined(TENON_CPU_ATTENTION_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_CPU_ATTENTION_ROWS_INL_H_
#undef TENON_CPU_ATTENTION_ROWS_INL_H_
#else
#define TENON_CPU_ATTENTION_ROWS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "core/providers/cpu/attention_simd.h"
#include "core/providers/cpu/vector_math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE::attention {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
using D4 = hn::FixedTag<float, 4>;
using V4 = hn::Vec<D4>;

inline constexpr D d;
inline constexpr D4 d4;
inline constexpr int64_t kLanes = hn::MaxLanes(d);
inline constexpr float kHidden = -std::numeric_limits<float>::infinity();
static_assert(Pitch(1) % kLanes == 0);

template <typename T>
HWY_INLINE void WidenLines(const Heads& heads, std::span<const int64_t> offsets, int64_t size,
                           float* out, int64_t pitch) {
  const auto* const data = reinterpret_cast<const T*>(heads.data);
  for (const int64_t at : offsets) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < size; i += kLanes) {
      const auto v = hn::LoadU(hn::Rebind<T, D>(), data + at + i);
      if constexpr (hwy::IsSame<T, float>()) {
        hn::Store(v, d, out + i);
      } else if constexpr (hwy::IsSame<T, uint8_t>()) {
        hn::Store(hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), v)), d, out + i);
      } else {
        hn::Store(hn::PromoteTo(d, v), d, out + i);
      }
    }
    out += pitch;
  }
}

// Reads `size` elements at each offset into lines `pitch` apart, with zeros up to a whole vector.
HWY_INLINE void ReadLines(const Heads& heads, std::span<const int64_t> offsets, int64_t size,
                          float* out, int64_t pitch) {
  const bool whole_vectors = size % kLanes == 0;
  switch (whole_vectors && heads.element.stride == 1 ? heads.type : DataType::kUndefined) {
    case DataType::kFloat32:
      return WidenLines<float>(heads, offsets, size, out, pitch);
    case DataType::kFloat16:
      return WidenLines<hwy::float16_t>(heads, offsets, size, out, pitch);
    case DataType::kBFloat16:
      return WidenLines<hwy::bfloat16_t>(heads, offsets, size, out, pitch);
    case DataType::kBool:
      return WidenLines<uint8_t>(heads, offsets, size, out, pitch);
    default:
      for (const int64_t at : offsets) {
        if (!whole_vectors) hn::Store(hn::Zero(d), d, out + size / kLanes * kLanes);
        heads.Read(at, size, out);
        out += pitch;
      }
  }
}

// At most a block of the keys or the values.
inline void ReadBlock(const QueryGroup& group, const Heads& heads, IndexRange positions,
                      float* out) {
  std::array<int64_t, kKeyBlock> offsets;
  group.Locate(heads, positions, offsets.data());
  const int64_t size = heads.element.size;
  ReadLines(heads, std::span(offsets).first(positions.size()), size, out, Pitch(size));
}

// Edited and scaled.
inline void ReadQuery(const AttentionProblem& problem, const QueryRow& row, float* out) {
  const int64_t size = problem.sizes.key_size;
  const int64_t at = problem.queries.OffsetOf(row.sequence, row.head, row.query);
  ReadLines(problem.queries, {&at, 1}, size, out, Pitch(size));
  if (problem.edit_query != nullptr) (*problem.edit_query)(row.sequence, row.head, row.query, out);
  const V scale = hn::Set(d, problem.scale);
  for (int64_t i = 0; i < size; i += kLanes) {
    hn::Store(hn::Mul(hn::Load(d, out + i), scale), d, out + i);
  }
}

inline void ApplySoftcap(float softcap, float* scores, int64_t count) {
  const V cap = hn::Set(d, softcap);
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::Store(hn::Mul(math::Tanh(d, hn::Div(hn::Load(d, scores + i), cap)), cap), d, scores + i);
  }
}

// Both masks of up to kRows rows, for at most a block of keys. A score becomes its addend if its
// gate is not positive, and else the sum of the two. The last key repeats up to a whole vector.
template <int64_t kRows>
struct Masks {
  void Read(const AttentionProblem& problem, std::span<const QueryRow> rows, IndexRange keys) {
    const bool has_bias = problem.bias.exists();
    const bool has_keep = problem.keep.exists();
    if (has_bias) ReadMask(problem.bias, rows, keys, addends);
    if (has_keep) ReadMask(problem.keep, rows, keys, gates);

    const V zero = hn::Zero(d);
    const V fill = hn::Set(d, problem.rule.fill);
    auto all_zero = hn::FirstN(d, kLanes);
    auto all_open = all_zero;
    for (size_t r = 0; r < rows.size(); ++r) {
      for (int64_t i = 0; i < keys.size(); i += kLanes) {
        V addend = has_bias ? hn::Load(d, addends[r] + i) : zero;
        if (has_keep) {
          const auto open = hn::Gt(hn::Load(d, gates[r] + i), zero);
          addend = hn::Add(addend, hn::IfThenZeroElse(open, fill));
          hn::Store(addend, d, addends[r] + i);
          all_open = hn::And(all_open, open);
        }
        all_zero = hn::And(all_zero, hn::Eq(addend, zero));
      }
    }
    adds = !hn::AllTrue(d, all_zero);
    replaces = !problem.rule.adds_fill && !hn::AllTrue(d, all_open);
  }

  HWY_ALIGN float addends[kRows][kKeyBlock];
  HWY_ALIGN float gates[kRows][kKeyBlock];  // Set only if there is a `keep`.
  bool adds = false;                        // Some addend is not zero.
  bool replaces = false;                    // Some gate is shut.

 private:
  static void ReadMask(const Heads& mask, std::span<const QueryRow> rows, IndexRange keys,
                       float (&lines)[kRows][kKeyBlock]) {
    const int64_t count = keys.size();
    std::array<int64_t, kRows> offsets;
    std::ranges::transform(rows, offsets.begin(), [&](const QueryRow& row) {
      return mask.OffsetOf(row.sequence, row.head, row.query) + keys.begin * mask.element.stride;
    });
    ReadLines(mask, std::span(offsets).first(rows.size()), count, lines[0], kKeyBlock);
    for (size_t r = 0; r < rows.size() && count % kLanes != 0; ++r) {
      std::fill(lines[r] + count, lines[r] + RoundUp(count, kLanes), lines[r][count - 1]);
    }
  }
};

inline void ApplyGates(const float* gates, float* scores, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto open = hn::Gt(hn::Load(d, gates + i), hn::Zero(d));
    hn::Store(hn::IfThenElseZero(open, hn::Load(d, scores + i)), d, scores + i);
  }
}

inline void ApplyAddends(const float* addends, float* scores, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::Store(hn::Add(hn::Load(d, scores + i), hn::Load(d, addends + i)), d, scores + i);
  }
}

// Hides the scores, `stride` apart, of those among `keys` that the row may not see.
HWY_INLINE void HideUnseen(const QueryRow& row, IndexRange keys, float* scores, int64_t stride) {
  for (int64_t t = keys.begin; t < std::min(row.keys.begin, keys.end); ++t) {
    scores[(t - keys.begin) * stride] = kHidden;
  }
  for (int64_t t = std::max(row.keys.end, keys.begin); t < keys.end; ++t) {
    scores[(t - keys.begin) * stride] = kHidden;
  }
}

// Divides a row's weighted sum of values, which it spoils, by its weight, and writes it out.
inline void WriteRow(const AttentionProblem& problem, const QueryRow& row, float highest,
                     float weight, float* values) {
  float shrink = 1;
  if (problem.sinks.exists()) {
    float sink = 0;
    problem.sinks.Read(problem.sinks.OffsetOf(0, row.head, 0), 1, &sink);
    const float top = std::max(highest, sink);
    shrink = std::exp(highest - top);
    weight = weight * shrink + std::exp(sink - top);
  }
  using enum ScoreRule::Zeros;
  const bool zeros = (problem.rule.zeros != kNever && weight == 0) ||
                     (problem.rule.zeros == kIfNaN && std::isnan(weight));

  const int64_t size = problem.sizes.value_size;
  const int64_t at = problem.output.OffsetOf(row.sequence, row.head, row.query);
  const bool direct = !problem.narrow.changes_type() && size % kLanes == 0;
  float* const out = direct ? reinterpret_cast<float*>(problem.output.data) + at : values;
  const V factor = hn::Set(d, shrink / weight);
  for (int64_t i = 0; i < size; i += kLanes) {
    hn::StoreU(zeros ? hn::Zero(d) : hn::Mul(hn::Load(d, values + i), factor), d, out + i);
  }
  if (!direct) problem.narrow.Copy(values, 0, 1, problem.output.data, at, size);
}

}  // namespace tenon::cpu::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif
