// Rotary position embedding: tenon.Rotary and both RotaryEmbedding operators, described alike so
// that one kernel serves them.
#pragma once

#include <cstdint>
#include <limits>

#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// The position of an input that an operator does not have. No Args has it.
inline constexpr int kNoRotaryInput = std::numeric_limits<int>::max();

// The heads that make one output, in the order in which they lie there.
struct RotaryHeads {
  int input = 0;
  int scale_input = kNoRotaryInput;
  int bias_input = kNoRotaryInput;

  int64_t head_size = 0;
  int64_t element_stride = 1;  // Within a head of the input.
  int64_t pairs = 0;           // Elements past these pass through.

  // Each of the strides leads from a head's index in `shape` to its place in that input. With
  // positions, the tables are matrices and a head's rows lie so many rows further on.
  Dims shape;
  Dims input_strides;
  Dims cos_strides;
  Dims sin_strides;
  Dims position_strides;
  int64_t rows_per_position = 1;  // More if a position is that of a sequence's first token.
};

// What is applied to each head before it is rotated.
enum class HeadNorm { kNone, kRms, kLayer };

class RotaryOp : public Op {
 public:
  struct Form {
    // Those that a kernel can read with any strides, by following RotaryHeads.
    InputSet strided_inputs() const {
      return positions_input == kNoRotaryInput ? InputSet{0, 1, 2, 3}
                                               : InputSet{0, cos_input, sin_input};
    }

    int cos_input = 1;
    int sin_input = 2;
    int positions_input = kNoRotaryInput;  // Dense int64.
    bool interleaved = false;
    bool full_tables = false;  // They have an entry for each element, not each pair.
    HeadNorm norm = HeadNorm::kNone;
    float epsilon = 0;
  };

  const Form& form() const { return form_; }

  // Checks the inputs' shapes, and follows their strides.
  virtual absl::StatusOr<RotaryHeads> Heads(Args inputs, int output) const = 0;

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const final;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const final;

 protected:
  explicit RotaryOp(const Form& form) : Op({.in_place_inputs = {0}}), form_(form) {}

 private:
  Form form_;
};

}  // namespace tenon
