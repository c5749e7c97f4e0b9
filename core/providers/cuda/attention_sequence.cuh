// What attending and appending must agree on: where a sequence stands, and how a head is read.
#pragma once

#include "core/providers/cuda/attention.h"
#include "core/providers/cuda/fault.cuh"
#include "core/providers/cuda/floats.cuh"
#include "core/providers/cuda/scalar.cuh"

namespace tenon::cuda {

__device__ inline int64_t OffsetOf(const Heads& heads, int64_t row, int64_t head,
                                   int64_t position) {
  return row * heads.batch + head * heads.head + position * heads.position;
}

// One sequence of the batch. If its length is impossible, that is reported and it has no keys.
class Sequence {
 public:
  __device__ Sequence(const AttentionProblem& problem, int64_t index)
      : problem_(problem), index_(index) {
    const AttentionSizes& sizes = problem.sizes;
    const Extents& extents = problem.extents;
    length_ = extents.limit;
    first_query_ = first_new_key_ = sizes.past_keys;
    if (extents.lengths != nullptr) {
      const int64_t length = extents.lengths[index];
      if (!Check(length >= 0 && length <= sizes.keys, length, sizes.keys)) return;
      length_ = Min()(length, extents.limit);
      first_query_ = length - sizes.queries;
    } else if (extents.last_positions != nullptr) {
      const int64_t length = int64_t{extents.last_positions[index]} + 1;
      const int64_t first = is_first_prompt() ? 0 : length - sizes.queries;
      // Reordered beams share their past, so none may overwrite it.
      const bool shared = problem.keys.origins != nullptr || problem.values.origins != nullptr;
      const int64_t earliest = shared ? sizes.past_keys : 0;
      const bool fits =
          length >= 0 && length <= extents.limit && first >= earliest && first <= sizes.past_keys;
      if (!Check(fits, length, extents.limit)) return;
      length_ = length;
      first_query_ = first_new_key_ = first;
    }
  }

  __device__ bool valid() const { return valid_; }
  __device__ int64_t index() const { return index_; }
  __device__ int64_t first_new_key() const { return first_new_key_; }

  // A query sees the keys from the one up to the other. Neither falls from one query to the next.
  __device__ int64_t FirstKey(int64_t query) const {
    return Clamp(first_query_ + query - problem_.rule.reach_back);
  }
  __device__ int64_t EndOfKeys(int64_t query) const {
    return Clamp(first_query_ + query + problem_.rule.reach_ahead + 1);
  }

  // The row of a present that holds a position.
  __device__ int64_t RowOf(const Heads& present, int64_t position) const {
    if (present.origins == nullptr || position >= problem_.sizes.past_keys) return index_;
    return present.origins[index_ * problem_.origins_stride + position];
  }

  // Four elements of a new token's head, as they are or rotated.
  __device__ Quad ReadToken(const Heads& heads, int64_t head, int64_t token, int64_t size,
                            int64_t column, bool rotates) const {
    const int64_t at = OffsetOf(heads, index_, head, token);
    Quad quad = WithElements(
        heads, [&](auto* data) { return ReadQuad(data + at, heads.element, size, column); });
    const TokenRotation& rotation = problem_.rotation;
    const int64_t pairs = rotation.pairs;
    if (!rotates || column >= 2 * pairs) return quad;
    const int64_t row = TableRow(token);
    if (row < 0 || row >= rotation.rows) {
      Report(problem_.fault, Fault::kPosition, row, rotation.rows);
      return quad;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t e = column + i;
      if (e >= 2 * pairs) break;
      const bool second = rotation.interleaved ? e % 2 == 1 : e >= pairs;
      const int64_t distance = rotation.interleaved ? 1 : pairs;
      const int64_t pair = row * pairs + (rotation.interleaved ? e / 2 : e - second * pairs);
      const float other = Read(heads, at + (second ? e - distance : e + distance) * heads.element);
      quad[i] =
          quad[i] * Read(rotation.cos, pair) + (second ? other : -other) * Read(rotation.sin, pair);
    }
    return quad;
  }

 private:
  // Its sequences start at position 0, and are padded on the right.
  __device__ bool is_first_prompt() const {
    return problem_.extents.limit == problem_.sizes.queries;
  }

  __device__ bool Check(bool holds, int64_t length, int64_t extent) {
    if (holds) return true;
    Report(problem_.fault, Fault::kLength, length, extent);
    length_ = 0;
    return valid_ = false;
  }

  __device__ int64_t Clamp(int64_t key) const { return Min()(Max()(key, int64_t{0}), length_); }

  // In a first prompt, all sequences count on from the first of the positions given.
  __device__ int64_t TableRow(int64_t token) const {
    const int64_t* given = problem_.rotation.positions;
    if (given == nullptr) return first_query_ + token;
    if (is_first_prompt()) return Add()(given[0], token);
    return given[index_ * problem_.sizes.queries + token];
  }

  const AttentionProblem& problem_;
  int64_t index_;
  int64_t length_;
  int64_t first_query_;  // May be negative.
  int64_t first_new_key_;
  bool valid_ = true;
};

}  // namespace tenon::cuda
