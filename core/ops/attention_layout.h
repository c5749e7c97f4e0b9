// The one form to which every attention operator is brought: operands seen as
// [batch, head, position, element], and a rule for the scores.
#pragma once

#include <array>
#include <cstdint>

#include "core/common/status.h"
#include "core/common/tensor.h"
#include "core/ops/attention_rule.h"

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
  // Dense, and like this but for its number of positions.
  HeadLayout Dense(int64_t positions) const;

  int argument = -1;
  DataType type = DataType::kUndefined;
  int64_t offset = 0;
  Axis batch;
  Axis head;
  Axis position;
  Axis element;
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

}  // namespace tenon
