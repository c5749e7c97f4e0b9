// Attention for a few rows, which is bound by memory. The lanes of a vector are a head's elements,
// so float keys and values are read where they lie, once for all the rows of a group.
#include <algorithm>
#include <array>
#include <span>

#include "core/providers/cpu/attention_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/attention_decode.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "core/providers/cpu/attention_rows-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace attention {
namespace {

// With four vectors of sums for each, these rows and their operands fill 16 registers.
constexpr int kMostRows = 3;
constexpr int64_t kCacheLineFloats = 16;
// In heads. The values are gone through in several passes, of which the first outruns the fetching.
constexpr int64_t kKeyLead = 8;
constexpr int64_t kValueLead = kKeyBlock / 2;

// A block of the keys or of the values, as floats in whole vectors.
class HeadBlock {
 public:
  // `room` serves if the heads cannot be read in place. Fetching runs `lead` heads ahead.
  HeadBlock(const QueryGroup& group, const Heads& heads, IndexRange positions, int64_t lead,
            float* room)
      : count_(positions.size()), size_(heads.element.size) {
    std::array<int64_t, kKeyBlock> offsets;
    group.Locate(heads, positions, offsets.data());
    if (heads.element.stride == 1 && heads.type == DataType::kFloat32 && size_ % kLanes == 0) {
      const auto* const data = reinterpret_cast<const float*>(heads.data);
      for (int64_t i = 0; i < count_; ++i) heads_[i] = data + offsets[i];
    } else {
      ReadLines(heads, std::span(offsets).first(count_), size_, room, Pitch(size_));
      for (int64_t i = 0; i < count_; ++i) heads_[i] = room + i * Pitch(size_);
      lead = kKeyBlock;  // All of this block has been read.
    }
    std::fill(heads_.begin() + count_, heads_.begin() + RoundUp(count_, 4), heads_[0]);

    const bool end_to_end = heads.element.stride == 1 && heads.position.stride == size_;
    fetch_step_ = end_to_end ? heads.element_bytes : 0;
    ahead_ = reinterpret_cast<uintptr_t>(heads.AddressOf(offsets[0])) + lead * size_ * fetch_step_;
  }

  int64_t count() const { return count_; }
  int64_t size() const { return size_; }
  // There is something to read up to a multiple of four.
  const float* operator[](int64_t i) const { return heads_[i]; }

  // Keeps memory busy while the block is worked on. `done` counts elements, and must rise evenly:
  // fetching in the order of the addresses is much the fastest.
  HWY_INLINE void FetchAhead(int64_t done) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(ahead_ + done * fetch_step_));
  }

 private:
  int64_t count_;
  int64_t size_;
  uintptr_t ahead_;  // It may lie past the end of the cache, where no pointer may point.
  int64_t fetch_step_;
  std::array<const float*, kKeyBlock> heads_;
};

template <class Wide>
HWY_INLINE V4 FoldToFour([[maybe_unused]] Wide wide, hn::Vec<Wide> v) {
  if constexpr (hn::MaxLanes(Wide()) == 4) {
    return v;
  } else {
    const hn::Half<Wide> half;
    return FoldToFour(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// The sum of the lanes of each of four vectors.
HWY_INLINE V4 SumEach(const V (&v)[4]) {
  const auto zip = [](V a, V b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b));
  };
  return FoldToFour(d, zip(zip(v[0], v[2]), zip(v[1], v[3])));
}

// Writes rows of kKeyBlock scores.
template <int kRows>
HWY_NOINLINE void Score(const float* queries, const HeadBlock& keys, float* scores) {
  const int64_t size = keys.size();
  for (int64_t t = 0; t < keys.count(); t += 4) {
    HWY_UNROLL(4)
    for (int64_t i = t * size; i < (t + 4) * size; i += kCacheLineFloats) keys.FetchAhead(i);
    V sums[kRows][4];
    HWY_UNROLL(4)
    for (int k = 0; k < 4; ++k) {
      HWY_UNROLL(4)
      for (int r = 0; r < kRows; ++r) sums[r][k] = hn::Zero(d);
    }
    for (int64_t i = 0; i < size; i += kLanes) {
      HWY_UNROLL(4)
      for (int k = 0; k < 4; ++k) {
        const V key = hn::LoadU(d, keys[t + k] + i);
        HWY_UNROLL(4)
        for (int r = 0; r < kRows; ++r) {
          sums[r][k] = hn::MulAdd(hn::Load(d, queries + r * Pitch(size) + i), key, sums[r][k]);
        }
      }
    }
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) hn::Store(SumEach(sums[r]), d4, scores + r * kKeyBlock + t);
  }
}

// sums = sums * shrink + weights * values, for kVectors of the elements from `first` on.
template <int kRows, int kVectors>
HWY_NOINLINE void Accumulate(const float* weights, const HeadBlock& values, int64_t first,
                             const float* shrink, float* sums) {
  V totals[kRows][kVectors];
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kVectors; ++i) totals[i / kVectors][i % kVectors] = hn::Zero(d);
  for (int64_t t = 0; t < values.count(); ++t) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      if (v * kLanes % kCacheLineFloats == 0) {
        values.FetchAhead(first * kKeyBlock + (t * kVectors + v) * kLanes);
      }
      const V value = hn::LoadU(d, values[t] + first + v * kLanes);
      HWY_UNROLL(4)
      for (int r = 0; r < kRows; ++r) {
        totals[r][v] = hn::MulAdd(hn::Set(d, weights[r * kKeyBlock + t]), value, totals[r][v]);
      }
    }
  }
  HWY_UNROLL(4)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      float* const sum = sums + r * Pitch(values.size()) + first + v * kLanes;
      hn::Store(hn::MulAdd(hn::Load(d, sum), hn::Set(d, shrink[r]), totals[r][v]), d, sum);
    }
  }
}

HWY_INLINE float Shrink(float from, float to) {
  return hn::GetLane(math::ExpOfNonPositive(d, hn::Set(d, from - to)));
}

// Turns a row's products into weights, updates its state, and says how its sums must shrink.
float Weigh(const AttentionProblem& problem, const QueryRow& row, IndexRange keys, float* scores,
            float& highest, float& weight) {
  const int64_t count = RoundUp(keys.size(), kLanes);
  if (problem.rule.softcap > 0) ApplySoftcap(problem.rule.softcap, scores, count);
  if (problem.bias.exists() || problem.keep.exists()) {
    Masks<1> mask;
    mask.Read(problem, {&row, 1}, keys);
    if (mask.replaces) ApplyGates(mask.gates[0], scores, count);
    if (mask.adds) ApplyAddends(mask.addends[0], scores, count);
  }
  HideUnseen(row, keys, scores, 1);
  std::fill(scores + keys.size(), scores + count, kHidden);

  V top = hn::Set(d, highest);
  for (int64_t i = 0; i < count; i += kLanes) top = hn::Max(top, hn::Load(d, scores + i));
  top = hn::MaxOfLanes(d, top);
  V total = hn::Zero(d);
  for (int64_t i = 0; i < count; i += kLanes) {
    const V weights = math::ExpOfNonPositive(d, hn::Sub(hn::Load(d, scores + i), top));
    hn::Store(weights, d, scores + i);
    total = hn::Add(total, weights);
  }
  const float shrink = Shrink(highest, hn::GetLane(top));
  highest = hn::GetLane(top);
  weight = weight * shrink + hn::ReduceSum(d, total);
  return shrink;
}

// Rows [first, first + kRows) take in one block.
template <int kRows>
void AttendToBlock(const QueryGroup& group, int64_t first, const float* queries, IndexRange block,
                   const HeadBlock& keys, const HeadBlock& values, const PartialSums& sums) {
  HWY_ALIGN float scores[kRows * kKeyBlock];
  std::array<float, kRows> shrink;
  Score<kRows>(queries + first * Pitch(keys.size()), keys, scores);
  for (int r = 0; r < kRows; ++r) {
    shrink[r] = Weigh(group.problem(), group.Row(first + r), block, scores + r * kKeyBlock,
                      sums.highest(first + r), sums.weight(first + r));
  }
  int64_t i = 0;
  for (; i + 4 * kLanes <= values.size(); i += 4 * kLanes) {
    Accumulate<kRows, 4>(scores, values, i, shrink.data(), sums.values(first));
  }
  for (; i < values.size(); i += kLanes) {
    Accumulate<kRows, 1>(scores, values, i, shrink.data(), sums.values(first));
  }
}

void Attend(const QueryGroup& group, IndexRange chunk, const Workspace& space,
            const PartialSums& sums) {
  const AttentionProblem& problem = group.problem();
  for (int64_t r = 0; r < group.rows(); ++r) {
    ReadQuery(problem, group.Row(r), space.queries + r * Pitch(problem.sizes.key_size));
    std::fill_n(sums.values(r), Pitch(problem.sizes.value_size), 0.0F);
    sums.highest(r) = kNoScore;
    sums.weight(r) = 0;
  }
  for (int64_t t = chunk.begin; t < chunk.end; t += kKeyBlock) {
    const IndexRange block = {t, std::min(t + kKeyBlock, chunk.end)};
    const HeadBlock keys(group, problem.keys, block, kKeyLead, space.keys);
    const HeadBlock values(group, problem.values, block, kValueLead, space.values);
    for (int64_t r = 0; r < group.rows(); r += kMostRows) {
      static constexpr std::array kByRows = {AttendToBlock<1>, AttendToBlock<2>, AttendToBlock<3>};
      const int64_t rows = std::min<int64_t>(kMostRows, group.rows() - r);
      kByRows[rows - 1](group, r, space.queries, block, keys, values, sums);
    }
  }
}

void Merge(const QueryGroup& group, float* partial_sums, int64_t count) {
  const AttentionProblem& problem = group.problem();
  const PartialSums whole(group, partial_sums, 0);
  for (int64_t r = 0; r < group.rows(); ++r) {
    float* const values = whole.values(r);
    for (int64_t chunk = 1; chunk < count; ++chunk) {
      const PartialSums part(group, partial_sums, chunk);
      const float top = std::max(whole.highest(r), part.highest(r));
      const float ours = Shrink(whole.highest(r), top);
      const float theirs = Shrink(part.highest(r), top);
      whole.highest(r) = top;
      whole.weight(r) = whole.weight(r) * ours + part.weight(r) * theirs;
      for (int64_t i = 0; i < problem.sizes.value_size; i += kLanes) {
        const V added = hn::Mul(hn::Load(d, part.values(r) + i), hn::Set(d, theirs));
        hn::Store(hn::MulAdd(hn::Load(d, values + i), hn::Set(d, ours), added), d, values + i);
      }
    }
    WriteRow(problem, group.Row(r), whole.highest(r), whole.weight(r), values);
  }
}

}  // namespace
}  // namespace attention

const DecodeRoutines* DecodeRoutinesOfTarget() {
  static constexpr DecodeRoutines kRoutines = {attention::Attend, attention::Merge};
  return &kRoutines;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(DecodeRoutinesOfTarget);

const DecodeRoutines& ChooseDecodeRoutines() {
  return *HWY_DYNAMIC_DISPATCH(DecodeRoutinesOfTarget)();
}

}  // namespace tenon::cpu
#endif
