#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// Each is its number of gates. Those of a GRU are z, r and h, and those of an LSTM are i, o, f and
// c.
enum class Cell { kRnn = 1, kGru = 3, kLstm = 4 };

struct GateActivation {
  enum Function {
    kSigmoid,
    kTanh,
    kRelu,
    kAffine,
    kLeakyRelu,
    kThresholdedRelu,
    kScaledTanh,
    kHardSigmoid,
    kElu,
    kSoftsign,
    kSoftplus
  };

  Function function;
  float alpha = 0;
  float beta = 0;
};

// RNN, GRU and LSTM. Past a sequence's length, Y is zero and its state stands still.
class RecurrentOp final : public Op {
 public:
  enum Input { kX, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };

  struct Sizes {
    int64_t steps;
    int64_t batch;
    int64_t input;
    int64_t hidden;
  };

  RecurrentOp(NodeReader& node, Cell cell);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  // For inputs that InferShapes has passed.
  Sizes SizesOf(Args inputs) const;
  int gates() const { return static_cast<int>(cell); }
  int directions() const { return direction_ == Direction::kBoth ? 2 : 1; }
  bool reverses(int direction) const { return direction == 1 || direction_ == Direction::kReverse; }
  // The f, g and h of ONNX's equations, as far as the cell has them.
  const GateActivation* activations(int direction) const {
    return &activations_[direction * activations_.size() / directions()];
  }

  const Cell cell;
  const bool batch_first;
  const bool input_forget;
  const bool linear_before_reset;
  const std::optional<float> clip;

 private:
  enum class Direction { kForward, kReverse, kBoth };

  Direction direction_;
  std::vector<GateActivation> activations_;
};

}  // namespace tenon
