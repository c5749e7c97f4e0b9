// Operators that fold a tensor along some of its axes.
#pragma once

#include <bitset>
#include <cstdint>

#include "core/ops/axis_split.h"
#include "core/ops/functions.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

using AxisSet = std::bitset<kMaxRank>;

// The Reduce operators, ArgMax and ArgMin.
class ReduceOp : public Op {
 public:
  ReduceOp(NodeReader& node, Reduction reduction);

  Reduction reduction() const { return reduction_; }
  bool gives_index() const {
    return reduction_ == Reduction::kArgMax || reduction_ == Reduction::kArgMin;
  }
  // Whether the last of equal extremes is the one whose index is given.
  bool select_last_index() const { return select_last_index_; }

  // The axes of input 0 that are folded. With none, each element is a set of its own, and is
  // still squared by kSumSquare, for example.
  absl::StatusOr<AxisSet> Axes(Args inputs) const;

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& /*output*/) const override {
    return ByBlockIf(Axes(inputs)->to_ulong() % (2UL << axis) == 0 && axis < inputs[0].rank(), {0});
  }

 private:
  Reduction reduction_;
  Dims axes_;  // Input 1 takes their place, if present.
  bool keep_dims_;
  bool noop_with_empty_axes_;
  bool select_last_index_;
};

// And CumProd.
class CumSumOp : public Op {
 public:
  explicit CumSumOp(NodeReader& node);

  bool exclusive() const { return exclusive_; }
  bool reverse() const { return reverse_; }
  static absl::StatusOr<AxisSplit> Split(Args inputs);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const override {
    return ByBlockIf(axis < *NormalizeAxis((*ReadDims(inputs[1]))[0], output.size()), {0});
  }

 private:
  bool exclusive_;
  bool reverse_;
};

}  // namespace tenon
