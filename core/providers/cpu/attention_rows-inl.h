// How both paths of attention read heads and masks, and write a result.

#if defined(TENON_CPU_ATTENTION_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_CPU_ATTENTION_ROWS_INL_H_
#undef TENON_CPU_ATTENTION_ROWS_INL_H_
#else
#define TENON_CPU_ATTENTION_ROWS_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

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
HWY_INLINE void WidenVectors(const std::byte* bytes, int64_t count, float* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto v = hn::LoadU(hn::Rebind<T, D>(), reinterpret_cast<const T*>(bytes) + i);
    if constexpr (hwy::IsSame<T, float>()) {
      hn::Store(v, d, out + i);
    } else if constexpr (hwy::IsSame<T, uint8_t>()) {
      hn::Store(hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), v)), d, out + i);
    } else {
      hn::Store(hn::PromoteTo(d, v), d, out + i);
    }
  }
}

// Heads::Read, but for zeros up to the next whole vector, and without a call in the usual cases.
HWY_INLINE void ReadVectors(const Heads& heads, int64_t at, int64_t count, float* out) {
  if (count % kLanes != 0) {
    hn::Store(hn::Zero(d), d, out + count / kLanes * kLanes);
  } else if (heads.element.stride == 1) {
    switch (heads.type) {
      case DataType::kFloat32:
        return WidenVectors<float>(heads.AddressOf(at), count, out);
      case DataType::kFloat16:
        return WidenVectors<hwy::float16_t>(heads.AddressOf(at), count, out);
      case DataType::kBFloat16:
        return WidenVectors<hwy::bfloat16_t>(heads.AddressOf(at), count, out);
      case DataType::kBool:
        return WidenVectors<uint8_t>(heads.AddressOf(at), count, out);
      default:
        break;
    }
  }
  heads.Read(at, count, out);
}

// Some positions of the keys or the values, a Pitch apart.
inline void ReadBlock(const QueryGroup& group, const Heads& heads, IndexRange positions,
                      float* out) {
  const int64_t size = heads.element.size;
  for (int64_t t = positions.begin; t < positions.end; ++t, out += Pitch(size)) {
    ReadVectors(heads, group.OffsetIn(heads, t), size, out);
  }
}

// Edited and scaled.
inline void ReadQuery(const AttentionProblem& problem, const QueryRow& row, float* out) {
  const int64_t size = problem.sizes.key_size;
  ReadVectors(problem.queries, problem.queries.OffsetOf(row.sequence, row.head, row.query), size,
              out);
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

// Both masks of one row, for at most a block of keys. A score becomes its addend if its gate is not
// positive, and else the sum of the two. The last key repeats up to a whole vector.
struct MaskRow {
  void Read(const AttentionProblem& problem, const QueryRow& row, IndexRange keys) {
    const int64_t count = keys.size();
    const auto read = [&](const Heads& mask, float* out) HWY_ATTR {
      const int64_t first = mask.OffsetOf(row.sequence, row.head, row.query);
      ReadVectors(mask, first + keys.begin * mask.element.stride, count, out);
      std::fill(out + count, out + RoundUp(count, kLanes), out[count - 1]);
    };
    const bool has_bias = problem.bias.exists();
    const bool has_keep = problem.keep.exists();
    if (has_bias) read(problem.bias, addends);
    if (has_keep) read(problem.keep, gates);

    const V zero = hn::Zero(d);
    const V fill = hn::Set(d, problem.rule.fill);
    auto all_zero = hn::SetMask(d, true);
    auto all_open = all_zero;
    for (int64_t i = 0; i < count; i += kLanes) {
      V addend = has_bias ? hn::Load(d, addends + i) : zero;
      if (has_keep) {
        const auto open = hn::Gt(hn::Load(d, gates + i), zero);
        addend = hn::Add(addend, hn::IfThenZeroElse(open, fill));
        hn::Store(addend, d, addends + i);
        all_open = hn::And(all_open, open);
      }
      all_zero = hn::And(all_zero, hn::Eq(addend, zero));
    }
    adds = !hn::AllTrue(d, all_zero);
    replaces = !problem.rule.adds_fill && !hn::AllTrue(d, all_open);
  }

  HWY_ALIGN float addends[kKeyBlock];
  HWY_ALIGN float gates[kKeyBlock];  // Set only if there is a `keep`.
  bool adds;                         // Some addend is not zero.
  bool replaces;                     // Some gate is shut.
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
