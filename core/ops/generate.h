// Operators that make a tensor from shapes and a few numbers.
#pragma once

#include <cstdint>
#include <optional>

#include "core/ops/steering.h"

namespace tenon {

// Shape and Size, which need no element of their input.
class ShapeOp final : public Op {
 public:
  enum Result { kDimensions, kProduct };

  ShapeOp(NodeReader& node, Result result);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  // The output's elements for an input of this shape.
  Dims Measure(const Dims& shape) const;

 private:
  Result result_;
  int64_t start_;
  int64_t end_;
};

class ConstantOfShapeOp final : public Op {
 public:
  explicit ConstantOfShapeOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  // The bytes of every element, in the low end.
  uint64_t bits() const { return bits_; }

 private:
  DataType type_ = DataType::kFloat32;
  uint64_t bits_ = 0;
};

// Ones where column - row is k, and zeros elsewhere.
class EyeLikeOp final : public Op {
 public:
  explicit EyeLikeOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  int64_t k() const { return k_; }

 private:
  std::optional<DataType> type_;
  int64_t k_;
};

// Takes indices of any type, which are rounded towards zero, a depth and the pair [off, on].
// An index outside the depth is no error: it turns nothing on.
class OneHotOp final : public Op {
 public:
  explicit OneHotOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  // Of the output. For inputs that InferShapes has passed.
  int Axis(Args inputs) const { return *NormalizeAxis(axis_, inputs[0].rank() + 1); }
  // Whether a negative index counts from the end.
  bool wraps() const { return wraps_; }

 private:
  int64_t axis_;
  bool wraps_;
};

}  // namespace tenon
