// Operators that map each element of one tensor on its own. NaN in gives NaN out.
#pragma once

#include "core/ops/functions.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"
#include "core/ops/type_class.h"

namespace tenon {

class UnaryOp : public Op {
 public:
  explicit UnaryOp(NodeReader& node, UnaryFunction function = UnaryFunction::kRare,
                   TypeClass types = TypeClass::kFloat);

  UnaryFunction function() const { return function_; }
  float alpha() const { return alpha_; }
  float beta() const { return beta_; }

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

 private:
  UnaryFunction function_;
  TypeClass types_;
  float alpha_ = 0;
  float beta_ = 0;
};

// Min(Max(x, low), high). Inputs 1 and 2, where present, hold one element each: the bounds.
class ClipOp : public Op {
 public:
  explicit ClipOp(NodeReader& node);

  // What stands for an omitted input: the attribute before opset 11, and an infinity since.
  float low() const { return low_; }
  float high() const { return high_; }

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

 private:
  float low_;
  float high_;
};

}  // namespace tenon
