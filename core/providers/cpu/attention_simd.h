// The vector routines under AttentionCore.
//
// Both paths take the keys a block at a time. For each row they keep the highest score so far, the
// sum of the weights e^(score - highest), and the weighted sum of the values, and they shrink both
// sums whenever the highest score rises.
#pragma once

#include <cstdint>
#include <limits>

#include "core/providers/cpu/attention_problem.h"

namespace tenon::cpu {

inline constexpr int64_t kKeyBlock = 64;
// A prefill task has at most kMostTaskRows rows, and starts at a multiple of kTaskRowUnit.
inline constexpr int64_t kMostTaskRows = 128;
inline constexpr int64_t kTaskRowUnit = 32;
// Where the highest score starts. From -inf, a score of -inf would get the weight NaN.
inline constexpr float kNoScore = std::numeric_limits<float>::lowest();

// The floats from one head to the next in scratch: whole vectors on every target.
constexpr int64_t Pitch(int64_t head_size) { return RoundUp(head_size, 16); }

// One worker's scratch, all in heads.
struct Workspace {
  float* queries;  // One for each row of a task.
  float* sums;     // Likewise.
  float* keys;     // kKeyBlock of them.
  float* values;   // Likewise.
};

using PrefillFunction = void (*)(const QueryGroup& group, IndexRange rows, const Workspace& space);
PrefillFunction ChoosePrefill();

// What some of the keys give to each row of a group.
class PartialSums {
 public:
  static constexpr int64_t Floats(int64_t rows, int64_t value_size) {
    return rows * Pitch(value_size) + Pitch(2 * rows);
  }

  // Number `index` of those that lie end to end.
  PartialSums(const QueryGroup& group, float* all, int64_t index)
      : pitch_(Pitch(group.problem().sizes.value_size)),
        values_(all + index * Floats(group.rows(), pitch_)),
        scalars_(values_ + group.rows() * pitch_) {}

  float* values(int64_t row) const { return values_ + row * pitch_; }
  float& highest(int64_t row) const { return scalars_[2 * row]; }
  float& weight(int64_t row) const { return scalars_[2 * row + 1]; }

 private:
  int64_t pitch_;
  float* values_;
  float* scalars_;
};

struct DecodeRoutines {
  void (*attend)(const QueryGroup& group, IndexRange keys, const Workspace& space,
                 const PartialSums& sums);
  // Writes the group's output, from one or more PartialSums, which it spoils.
  void (*merge)(const QueryGroup& group, float* partial_sums, int64_t count);
};
const DecodeRoutines& ChooseDecodeRoutines();

}  // namespace tenon::cpu
