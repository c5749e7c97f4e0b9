// The one form to which every attention operator is brought: operands seen as
// [batch, head, position, element], and a rule for the scores.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>

#include "core/common/status.h"
#include "core/common/tensor.h"

namespace tenon {

// Which of a 4-D tensor's first three axes is which. A head's elements come last.
struct HeadAxes {
  int batch = 0;
  int head = 1;
  int position = 2;

  Dims Shape(int64_t batches, int64_t heads, int64_t positions, int64_t elements) const;
};

// Where an operand's heads lie within one argument of a node. In a mask, the positions are the
// queries and the elements are the keys.
struct HeadLayout {
  struct Axis {
    int64_t size = 0;
    int64_t stride = 0;
  };

  // Four axes of the argument, from `first` on.
  static HeadLayout Of(Args arguments, int index, HeadAxes axes = {}, int first = 0);
  // An argument [batch, position, heads * element].
  static absl::StatusOr<HeadLayout> OfJoined(Args arguments, int index, int64_t heads);
  // An argument of at most four axes, aligned at the last. Those of size 1 get stride 0.
  static absl::StatusOr<HeadLayout> OfMask(Args arguments, int index);

  bool exists() const { return argument >= 0; }
  Dims shape() const { return {batch.size, head.size, position.size, element.size}; }
  // Heads [first, first + count).
  HeadLayout SomeHeads(int64_t first, int64_t count) const;

  int argument = -1;
  DataType type = DataType::kUndefined;
  int64_t offset = 0;
  Axis batch;
  Axis head;
  Axis position;
  Axis element;
};

struct AttentionSizes {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t kv_heads = 1;
  int64_t queries = 0;
  int64_t past_keys = 0;
  int64_t new_keys = 0;
  int64_t keys = 0;  // The length of the present.
  int64_t key_size = 0;
  int64_t value_size = 0;

  // The query heads that read one head of keys.
  int64_t group() const { return heads / kv_heads; }
};

struct AttentionLayout {
  // Checks queries, keys, values and pasts against each other, and sets `sizes`.
  absl::Status Measure();
  // Checks that the masks broadcast to scores of this many keys.
  absl::Status CheckMasks(int64_t keys) const;

  AttentionSizes sizes;
  HeadLayout query;
  HeadLayout key;  // The new ones, as are the values.
  HeadLayout value;
  HeadLayout past_key;
  HeadLayout past_value;
  HeadLayout bias;
  HeadLayout keep;
  int beams = -1;             // The input whose indices gather the pasts.
  bool joined = false;        // The output is [batch, position, heads * element].
  bool edits_keys = false;    // New keys are not attended to as they come,
  bool edits_values = false;  // or new values.

  // Among the outputs.
  HeadLayout output;
  HeadLayout present_key;
  HeadLayout present_value;
};

// From the product of a query and a key to its score, in the order of the fields.
struct ScoreRule {
  static constexpr int64_t kUnlimited = int64_t{1} << 60;

  std::optional<float> scale;  // By default, one over the root of the keys' size.
  float softcap = 0;           // If positive, a score becomes softcap * tanh(score / softcap).
  // It replaces the score where `keep` is not positive, or is added to it. The bias comes next.
  float fill = -std::numeric_limits<float>::infinity();
  bool adds_fill = false;
  // How far a query sees from its own position. Nothing sees further.
  int64_t reach_back = kUnlimited;
  int64_t reach_ahead = kUnlimited;

  // Which rows give zeros in place of NaN: those with no score above -inf, or any.
  enum class Zeros { kNever, kIfEmpty, kIfNaN } zeros = Zeros::kIfEmpty;
};

}  // namespace tenon
