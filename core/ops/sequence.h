// Operators on sequences and optionals.
#pragma once

#include <cstdint>

#include "core/ops/steering.h"

namespace tenon {

// An operator that always takes or makes a sequence or an optional, and so has no shape rule.
class ValueOp : public Op {
 public:
  absl::Status InferShapes(Args /*inputs*/, std::span<Dims> /*outputs*/) const final {
    return absl::InternalError("a sequence or an optional has no shape");
  }
};

class SplitToSequenceOp final : public ValueOp {
 public:
  explicit SplitToSequenceOp(NodeReader& node)
      : axis_(node.Int("axis", 0)), keeps_axis_(node.Flag("keepdims", true) || node.has_input(1)) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;

  int64_t axis() const { return axis_; }
  bool keeps_axis() const { return keeps_axis_; }

 private:
  int64_t axis_;
  bool keeps_axis_;
};

class ConcatFromSequenceOp final : public ValueOp {
 public:
  explicit ConcatFromSequenceOp(NodeReader& node)
      : axis_(node.Require<int64_t>("axis")), adds_axis_(node.Flag("new_axis", false)) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;

  int64_t axis() const { return axis_; }
  bool adds_axis() const { return adds_axis_; }

 private:
  int64_t axis_;
  bool adds_axis_;
};

}  // namespace tenon
