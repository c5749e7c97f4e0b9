// Attention with addresses: what a kernel hands to the core.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/framework/kernel.h"
#include "core/ops/attention_layout.h"
#include "core/ops/window.h"
#include "core/providers/cpu/converter.h"

namespace tenon::cpu {

// An operand of any type and strides. Offsets count elements from `data`.
struct Heads : HeadLayout {
  Heads() = default;
  Heads(const HeadLayout& layout, void* address)
      : HeadLayout(layout),
        data(static_cast<std::byte*>(address)),
        element_bytes(BitsPerElement(type) / 8),
        widen(type, DataType::kFloat32) {}

  // Absent if the layout is.
  static Heads In(Args arguments, const HeadLayout& layout) {
    return layout.exists() ? Heads(layout, arguments[layout.argument].data) : Heads();
  }

  int64_t OffsetOf(int64_t sequence, int64_t h, int64_t t) const {
    const int64_t row = t < reordered_positions ? origins.RowOf(sequence, t) : sequence;
    return offset + row * batch.stride + h * head.stride + t * position.stride;
  }
  const std::byte* AddressOf(int64_t at) const { return data + at * element_bytes; }
  void Read(int64_t at, int64_t count, float* out) const {
    if (count > 0) widen.Copy(data, at, element.stride, out, 0, count);
  }

  std::byte* data = nullptr;
  int64_t element_bytes = 0;
  Converter widen;
  Origins origins;
  int64_t reordered_positions = 0;  // The leading ones, which `origins` speak for.
};

// Changes one head in place, once it has been read as floats. Threads call it at the same time.
using HeadEdit =
    absl::FunctionRef<void(int64_t sequence, int64_t head, int64_t position, float* elements)>;

// Where one sequence of the batch stands among the positions of the present.
struct Extent {
  int64_t length;       // No key from here on is read.
  int64_t first_query;  // May be negative.
  int64_t first_new_key;
};
using Extents = absl::FunctionRef<Extent(int64_t sequence)>;

// One query of one head.
struct QueryRow {
  int64_t sequence;
  int64_t head;
  int64_t query;
  IndexRange keys;  // Those that it may see. Neither end falls from one query to the next.
};

struct AttentionProblem {
  Extent ExtentOf(int64_t sequence) const {
    return extents ? (*extents)(sequence) : Extent{sizes.keys, sizes.past_keys, sizes.past_keys};
  }

  IndexRange VisibleKeys(const Extent& extent, int64_t query) const {
    const int64_t own = extent.first_query + query;
    return {std::clamp<int64_t>(own - rule.reach_back, 0, extent.length),
            std::clamp<int64_t>(own + rule.reach_ahead + 1, 0, extent.length)};
  }

  AttentionSizes sizes;
  ScoreRule rule;
  float scale = 1;
  Heads queries;
  Heads keys;  // The whole present, as are the values.
  Heads values;
  Heads bias;   // Optional, as are the next two.
  Heads keep;   // Of any type.
  Heads sinks;  // For each head, one more score in the softmax, which has no value.
  Heads output;
  Converter narrow;  // From float to the output's type.
  const HeadEdit* edit_query = nullptr;
  const Extents* extents = nullptr;  // By default, the new keys and the queries follow the past.
};

// All the queries that read one head of keys. Its rows go through the heads fastest, so that
// neighbours see nearly the same keys.
class QueryGroup {
 public:
  // `index` counts through the batch.
  QueryGroup(const AttentionProblem& problem, int64_t index)
      : problem_(problem),
        sequence_(index / problem.sizes.kv_heads),
        kv_head_(index % problem.sizes.kv_heads),
        heads_(problem.sizes.group()),
        extent_(problem.ExtentOf(sequence_)) {}

  const AttentionProblem& problem() const { return problem_; }
  int64_t rows() const { return heads_ * problem_.sizes.queries; }

  QueryRow Row(int64_t row) const {
    const int64_t query = row / heads_;
    return {sequence_, kv_head_ * heads_ + row % heads_, query,
            problem_.VisibleKeys(extent_, query)};
  }
  // Those that some row may see.
  IndexRange Keys() const { return {Row(0).keys.begin, Row(rows() - 1).keys.end}; }

  // Writes the offsets of some positions among the keys or the values.
  void Locate(const Heads& heads, IndexRange positions, int64_t* offsets) const {
    const int64_t stride = heads.position.stride;
    const int64_t reordered_end = std::min(positions.end, heads.reordered_positions);
    int64_t t = positions.begin;
    for (; t < reordered_end; ++t) *offsets++ = heads.OffsetOf(sequence_, kv_head_, t);
    for (int64_t at = heads.OffsetOf(sequence_, kv_head_, t); t < positions.end;
         ++t, at += stride) {
      *offsets++ = at;
    }
  }

 private:
  const AttentionProblem& problem_;
  int64_t sequence_;
  int64_t kv_head_;
  int64_t heads_;
  Extent extent_;
};

}  // namespace tenon::cpu
