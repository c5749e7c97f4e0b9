// Attention for many rows. Each lane of a vector is a query, so a panel of rows is held transposed,
// as [element][row], and so are its scores and its sums. Keys and values then enter the products
// one element at a time and need no transposing, and the softmax needs no sum across lanes.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "core/providers/cpu/attention_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/attention_prefill.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "core/providers/cpu/attention_rows-inl.h"
#include "core/providers/cpu/vector_loop-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace attention {
namespace {

constexpr int64_t kPanel = 2 * kLanes;
static_assert(kTaskRowUnit % kPanel == 0 && kPanel <= kKeyBlock);
// The lines of a product whose sums are in registers at once: there are 32, or 16 before AVX-512.
constexpr int kStrip = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 6 : 8;
// A score this far below the highest gets a weight of exactly zero.
constexpr float kOutOfSight = 90;

// Writes `columns`, rounded up to four, of the rows `row_at(0)` to `row_at(rows - 1)` as rows.
template <typename RowAt>
HWY_INLINE void Transpose(const RowAt& row_at, int64_t rows, int64_t columns, float* to,
                          int64_t pitch) {
  for (int64_t r = 0; r < rows; r += 4) {
    const std::array<const float*, 4> from = {row_at(r), row_at(r + 1), row_at(r + 2),
                                              row_at(r + 3)};
    for (int64_t c = 0; c < columns; c += 4) {
      const V4 r0 = hn::Load(d4, from[0] + c);
      const V4 r1 = hn::Load(d4, from[1] + c);
      const V4 r2 = hn::Load(d4, from[2] + c);
      const V4 r3 = hn::Load(d4, from[3] + c);
      const V4 left02 = hn::InterleaveLower(d4, r0, r2);
      const V4 left13 = hn::InterleaveLower(d4, r1, r3);
      const V4 right02 = hn::InterleaveUpper(d4, r0, r2);
      const V4 right13 = hn::InterleaveUpper(d4, r1, r3);
      float* const square = to + c * pitch + r;
      hn::Store(hn::InterleaveLower(d4, left02, left13), d4, square);
      hn::Store(hn::InterleaveUpper(d4, left02, left13), d4, square + pitch);
      hn::Store(hn::InterleaveLower(d4, right02, right13), d4, square + 2 * pitch);
      hn::Store(hn::InterleaveUpper(d4, right02, right13), d4, square + 3 * pitch);
    }
  }
}

// C = A * B, or C * shrink + A * B. The lines of B and C are a panel wide, as is `shrink`.
struct PanelProduct {
  const float* a;
  int64_t a_line;
  int64_t a_step;
  const float* b;
  int64_t depth;
  float* c;
  const float* shrink;  // Optional.
};

template <int kLines>
HWY_INLINE void MultiplyStrip(const PanelProduct& product, int64_t first) {
  V sums[kLines][2];
  HWY_UNROLL(8)
  for (int i = 0; i < kLines; ++i) sums[i][0] = sums[i][1] = hn::Zero(d);

  const float* a = product.a + first * product.a_line;
  const float* const end = product.b + product.depth * kPanel;
  HWY_UNROLL(2)
  for (const float* b = product.b; b != end; b += kPanel, a += product.a_step) {
    const V left = hn::Load(d, b);
    const V right = hn::Load(d, b + kLanes);
    HWY_UNROLL(8)
    for (int i = 0; i < kLines; ++i) {
      const V element = hn::Set(d, a[i * product.a_line]);
      sums[i][0] = hn::MulAdd(element, left, sums[i][0]);
      sums[i][1] = hn::MulAdd(element, right, sums[i][1]);
    }
  }

  HWY_UNROLL(8)
  for (int i = 0; i < kLines; ++i) {
    HWY_UNROLL(2)
    for (int half = 0; half < 2; ++half) {
      float* const c = product.c + (first + i) * kPanel + half * kLanes;
      V sum = sums[i][half];
      if (product.shrink != nullptr) {
        sum = hn::MulAdd(hn::Load(d, c), hn::Load(d, product.shrink + half * kLanes), sum);
      }
      hn::Store(sum, d, c);
    }
  }
}

// Fewer than four lines cannot hide the latency of their sums, so two fours beat a six and a two.
HWY_INLINE void Multiply(const PanelProduct& product, int64_t lines) {
  int64_t i = 0;
  for (; lines - i >= kStrip && (kStrip == 8 || lines - i != 8); i += kStrip) {
    MultiplyStrip<kStrip>(product, i);
  }
  for (; lines - i >= 4; i += 4) MultiplyStrip<4>(product, i);
  for (; i < lines; ++i) MultiplyStrip<1>(product, i);
}

HWY_NOINLINE void Score(const float* keys, int64_t count, const float* queries, int64_t size,
                        float* scores) {
  Multiply({keys, Pitch(size), 1, queries, size, scores, nullptr}, count);
}

HWY_NOINLINE void Accumulate(const float* values, int64_t count, const float* weights, int64_t size,
                             const float* shrink, float* sums) {
  Multiply({values, 1, Pitch(size), weights, count, sums, shrink}, size);
}

// Turns a panel's scores into weights, updates its state, and says how its sums must shrink.
TENON_INTERLEAVE HWY_NOINLINE void Weigh(float* scores, int64_t count, float* highest,
                                         float* weight, float* shrink) {
  const int64_t end = RoundUp(count, 4) * kPanel;
  std::fill(scores + count * kPanel, scores + end, kHidden);
  for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
    const V before = hn::Load(d, highest + lane);
    V top = before;
    for (int64_t i = lane; i < end; i += 4 * kPanel) {
      const float* const s = scores + i;
      top =
          hn::Max(top, hn::Max(hn::Max(hn::Load(d, s), hn::Load(d, s + kPanel)),
                               hn::Max(hn::Load(d, s + 2 * kPanel), hn::Load(d, s + 3 * kPanel))));
    }
    V total = hn::Zero(d);
    for (int64_t i = lane; i < end; i += 4 * kPanel) {
      V weights[4];
      HWY_UNROLL(4)
      for (int k = 0; k < 4; ++k) {
        weights[k] = math::ExpOfNonPositive(d, hn::Sub(hn::Load(d, scores + i + k * kPanel), top));
      }
      HWY_UNROLL(4)
      for (int k = 0; k < 4; ++k) hn::Store(weights[k], d, scores + i + k * kPanel);
      total =
          hn::Add(total, hn::Add(hn::Add(weights[0], weights[1]), hn::Add(weights[2], weights[3])));
    }
    const V factor = math::ExpOfNonPositive(d, hn::Sub(before, top));
    hn::Store(top, d, highest + lane);
    hn::Store(factor, d, shrink + lane);
    hn::Store(hn::MulAdd(hn::Load(d, weight + lane), factor, total), d, weight + lane);
  }
}

// The root of the sum of the squares of `count` lines, a Pitch apart. No line is longer.
float Norm(const float* lines, int64_t count, int64_t size) {
  V total = hn::Zero(d);
  for (int64_t line = 0; line < count; ++line, lines += Pitch(size)) {
    V squares = hn::Zero(d);
    for (int64_t i = 0; i < size; i += kLanes) {
      squares = hn::MulAdd(hn::Load(d, lines + i), hn::Load(d, lines + i), squares);
    }
    total = hn::Add(total, squares);
  }
  return std::sqrt(hn::ReduceSum(d, total));
}

// The masks of a panel, for at most a block of keys. Neighbours that read the same share a line.
class MaskTile {
 public:
  void Read(const AttentionProblem& problem, const QueryRow* rows, IndexRange keys) {
    const auto varies = [&](HeadLayout::Axis HeadLayout::* axis) {
      return (problem.bias.*axis).stride != 0 || (problem.keep.*axis).stride != 0;
    };
    const bool by_head = varies(&HeadLayout::head);
    const bool by_query = varies(&HeadLayout::position);
    keys_ = keys.size();
    distinct_ = 0;
    std::array<QueryRow, kPanel> distinct;
    for (int64_t r = 0; r < kPanel; ++r) {
      if (r == 0 || (by_head && rows[r].head != rows[r - 1].head) ||
          (by_query && rows[r].query != rows[r - 1].query)) {
        distinct[distinct_++] = rows[r];
      }
      line_of_[r] = distinct_ - 1;
    }
    masks_.Read(problem, std::span(distinct).first(distinct_), keys);
  }

  // Whether each score, if it starts at `most` or less, ends below `limit`.
  bool Lowers(float most, float limit) const {
    for (int64_t r = 0; r < distinct_; ++r) {
      for (int64_t i = 0; i < keys_; i += kLanes) {
        const V score = hn::Add(hn::Set(d, most), hn::Load(d, masks_.addends[r] + i));
        if (!hn::AllTrue(d, hn::Lt(score, hn::Set(d, limit)))) return false;
      }
    }
    return true;
  }

  void Apply(float* scores) const {
    HWY_ALIGN float tile[kKeyBlock * kPanel];
    if (masks_.replaces) {
      Transpose([&](int64_t r) { return masks_.gates[line_of_[r]]; }, kPanel, keys_, tile, kPanel);
      ApplyGates(tile, scores, keys_ * kPanel);
    }
    if (masks_.adds) {
      Transpose([&](int64_t r) { return masks_.addends[line_of_[r]]; }, kPanel, keys_, tile,
                kPanel);
      ApplyAddends(tile, scores, keys_ * kPanel);
    }
  }

 private:
  Masks<kPanel> masks_;
  std::array<int64_t, kPanel> line_of_;
  int64_t distinct_ = 0;
  int64_t keys_ = 0;
};

// Panels and blocks start at fixed multiples, so a row's bits do not depend on its task. A panel
// goes by the number of its first row within the task.
class PrefillTask {
 public:
  PrefillTask(const QueryGroup& group, IndexRange rows, const Workspace& space)
      : group_(group),
        problem_(group.problem()),
        space_(space),
        key_size_(problem_.sizes.key_size),
        value_size_(problem_.sizes.value_size),
        count_(rows.size()) {
    // The last row repeats to fill its panel.
    for (int64_t r = 0; r < RoundUp(count_, kPanel); ++r) {
      rows_[r] = group.Row(rows.begin + std::min(r, count_ - 1));
    }
  }

  void Run() {
    for (int64_t panel = 0; panel < count_; panel += kPanel) Start(panel);
    const IndexRange keys = {rows_[0].keys.begin, rows_[count_ - 1].keys.end};
    for (int64_t t = keys.begin; t < keys.end; t = block_.end) {
      block_ = {t, std::min(RoundUp(t + 1, kKeyBlock), keys.end)};
      key_norm_.reset();
      ReadBlock(group_, problem_.keys, block_, space_.keys);
      ReadBlock(group_, problem_.values, block_, space_.values);
      for (int64_t panel = 0; panel < count_; panel += kPanel) Attend(panel);
    }
    for (int64_t panel = 0; panel < count_; panel += kPanel) Finish(panel);
  }

 private:
  float* QueriesOf(int64_t panel) const { return space_.queries + panel * Pitch(key_size_); }
  float* SumsOf(int64_t panel) const { return space_.sums + panel * Pitch(value_size_); }

  void Start(int64_t panel) {
    const auto line = [&](int64_t r) { return space_.keys + r * Pitch(key_size_); };
    for (int64_t r = 0; r < kPanel; ++r) ReadQuery(problem_, rows_[panel + r], line(r));
    if (HasMasks()) query_norms_[panel / kPanel] = Norm(line(0), kPanel, key_size_);
    Transpose(line, kPanel, key_size_, QueriesOf(panel), kPanel);
    std::fill_n(SumsOf(panel), kPanel * Pitch(value_size_), 0.0F);
    std::fill_n(highest_ + panel, kPanel, kNoScore);
    std::fill_n(weight_ + panel, kPanel, 0.0F);
  }

  void Attend(int64_t panel) {
    const QueryRow* const rows = &rows_[panel];
    const IndexRange keys = {std::max(block_.begin, rows[0].keys.begin),
                             std::min(block_.end, rows[kPanel - 1].keys.end)};
    if (keys.size() <= 0) return;
    if (HasMasks()) {
      masks_.Read(problem_, rows, keys);
      if (MasksHideBlock(panel)) return;
    }

    const int64_t skipped = keys.begin - block_.begin;
    HWY_ALIGN float scores[kKeyBlock * kPanel];
    Score(space_.keys + skipped * Pitch(key_size_), keys.size(), QueriesOf(panel), key_size_,
          scores);
    if (problem_.rule.softcap > 0) {
      ApplySoftcap(problem_.rule.softcap, scores, keys.size() * kPanel);
    }
    masks_.Apply(scores);
    if (keys.begin < rows[kPanel - 1].keys.begin || keys.end > rows[0].keys.end) {
      for (int64_t r = 0; r < kPanel; ++r) HideUnseen(rows[r], keys, scores + r, kPanel);
    }
    HWY_ALIGN float shrink[kPanel];
    Weigh(scores, keys.size(), highest_ + panel, weight_ + panel, shrink);
    Accumulate(space_.values + skipped * Pitch(value_size_), keys.size(), scores, value_size_,
               shrink, SumsOf(panel));
  }

  // Whether the block would leave the panel's state just as it is. No product exceeds that of the
  // norms, which doubling guards against rounding. NaN anywhere says no.
  bool MasksHideBlock(int64_t panel) {
    const V least = hn::Min(hn::Load(d, highest_ + panel), hn::Load(d, highest_ + panel + kLanes));
    const float limit = hn::ReduceMin(d, least) - kOutOfSight;
    if (!masks_.Lowers(0, limit)) return false;
    if (!key_norm_) {
      // A weight of zero does not silence an infinite value.
      const bool finite = std::isfinite(Norm(space_.values, block_.size(), value_size_));
      key_norm_ = finite ? Norm(space_.keys, block_.size(), key_size_) : NAN;
    }
    return masks_.Lowers(2 * query_norms_[panel / kPanel] * *key_norm_, limit);
  }

  void Finish(int64_t panel) {
    const int64_t pitch = Pitch(value_size_);
    Transpose([&](int64_t i) { return SumsOf(panel) + i * kPanel; }, pitch, kPanel, space_.values,
              pitch);
    for (int64_t r = panel; r < std::min(panel + kPanel, count_); ++r) {
      WriteRow(problem_, rows_[r], highest_[r], weight_[r], space_.values + (r - panel) * pitch);
    }
  }

  bool HasMasks() const { return problem_.bias.exists() || problem_.keep.exists(); }

  HWY_ALIGN float highest_[kMostTaskRows];
  HWY_ALIGN float weight_[kMostTaskRows];
  MaskTile masks_;
  const QueryGroup& group_;
  const AttentionProblem& problem_;
  const Workspace& space_;
  const int64_t key_size_;
  const int64_t value_size_;
  const int64_t count_;
  std::array<QueryRow, kMostTaskRows> rows_;
  std::array<float, kMostTaskRows / kPanel> query_norms_;
  IndexRange block_;               // The keys and values in the workspace.
  std::optional<float> key_norm_;  // Theirs, once it has been needed.
};

void Prefill(const QueryGroup& group, IndexRange rows, const Workspace& space) {
  PrefillTask(group, rows, space).Run();
}

}  // namespace
}  // namespace attention

PrefillFunction PrefillOfTarget() { return attention::Prefill; }

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(PrefillOfTarget);

PrefillFunction ChoosePrefill() { return HWY_DYNAMIC_DISPATCH(PrefillOfTarget)(); }

}  // namespace tenon::cpu
#endif
