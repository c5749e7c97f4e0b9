// Operators that rearrange elements by position alone.
//
// Their geometry methods take the node's inputs, and may be called once InferShapes has passed.
#pragma once

#include <cstdint>

#include "core/ops/steering.h"

namespace tenon {

// A row-major walk over `shape` that finds each element in input 0 through `view`.
struct StridedRead {
  Dims shape;
  StridedView view;
};

// An operator whose output is one strided read of input 0, so that one kernel serves them all:
// Transpose, Slice and Expand, which are views, and Tile, DepthToSpace and SpaceToDepth, which
// read under a finer shape than their output's.
class StridedReadOp : public Op {
 public:
  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const final {
    return InferSteeredTypes(inputs, outputs);
  }

  // `shape` is the output's. Input 0 may have any strides.
  virtual StridedRead Read(Args inputs, const Dims& shape) const {
    return {shape, View(inputs, shape)};
  }

 protected:
  using Op::Op;
};

class ConcatOp final : public Op {
 public:
  explicit ConcatOp(NodeReader& node) : axis_(node.Require<int64_t>("axis")) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& /*output*/) const override {
    return ByBlockIf(axis < Axis(inputs), InputSet::All());
  }

  int Axis(Args inputs) const { return *NormalizeAxis(axis_, inputs[0].rank()); }

 private:
  int64_t axis_;
};

// The shape of at least one tensor, joined along `axis`.
absl::StatusOr<Dims> ConcatShape(Args parts, int64_t axis);

// The outputs lie one after another along the axis, so their shapes tell a kernel the rest.
class SplitOp final : public Op {
 public:
  explicit SplitOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    return InferSteeredTypes(inputs, outputs);
  }
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& /*output*/) const override {
    return ByBlockIf(axis < Axis(inputs), {0});
  }

  int Axis(Args inputs) const { return *NormalizeAxis(axis_, inputs[0].rank()); }

 private:
  int64_t axis_;
  IntListArgument sizes_;
  bool uneven_;  // Whether the last part may be smaller when no sizes are given.
};

// Fails unless `sizes` divide up a dimension exactly.
absl::Status CheckSplitSizes(const IntList& sizes, int64_t dim);

enum class PadMode { kConstant, kEdge, kReflect, kWrap };

// Negative pads crop first. Along each axis, `kept` elements of the input remain, from `first` on,
// and start at `before` in the output.
struct PadGeometry {
  Dims shape;  // The output's.
  Dims first;
  Dims kept;
  Dims before;
};

// Which of `kept` elements shows at `position`, which counts from the first of them and may lie
// outside them on either side. -1 stands for the constant.
constexpr int64_t PadSource(PadMode mode, int64_t position, int64_t kept) {
  if (position >= 0 && position < kept) return position;
  if (mode == PadMode::kConstant) return -1;
  if (mode == PadMode::kEdge || kept == 1) return position < 0 ? 0 : kept - 1;
  const int64_t period = mode == PadMode::kWrap ? kept : 2 * (kept - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < kept ? phase : period - phase;
}

class PadOp final : public Op {
 public:
  explicit PadOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const override {
    const PadGeometry geometry = *Geometry(inputs);
    const Dims leading = output.Slice(0, axis + 1);
    return ByBlockIf(geometry.kept.Slice(0, axis + 1) == leading &&
                         inputs[0].shape.Slice(0, axis + 1) == leading,
                     {0});
  }

  PadMode mode() const { return mode_; }
  // The constant, unless input 2 gives it.
  float value() const { return value_; }
  absl::StatusOr<PadGeometry> Geometry(Args inputs) const;

 private:
  IntListArgument pads_;
  PadMode mode_ = PadMode::kConstant;
  float value_;
};

// Keeps the elements with column - row >= k if upper, else <= k. The optional input 1, an int64
// that is read as data, gives k.
class TriluOp final : public Op {
 public:
  explicit TriluOp(NodeReader& node)
      : Op({.in_place_inputs = {0}}), upper_(node.Flag("upper", true)) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& output) const override {
    return ByBlockIf(axis < output.size() - 2, {0});
  }

  bool upper() const { return upper_; }

 private:
  bool upper_;
};

}  // namespace tenon
