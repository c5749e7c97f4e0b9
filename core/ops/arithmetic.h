// Operators that combine tensors element by element, after broadcasting them to one shape.
#pragma once

#include "core/ops/functions.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"
#include "core/ops/type_class.h"

namespace tenon {

// Max, Min, Sum and Mean take any number of inputs, and fold them from the left. With more than
// two, none may be overwritten, so the output can hold the result so far.
class BinaryOp : public Op {
 public:
  BinaryOp(NodeReader& node, BinaryFunction function, TypeClass types = TypeClass::kNumber);

  BinaryFunction function() const { return function_; }

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

 private:
  BinaryFunction function_;
  TypeClass types_;
};

class WhereOp : public Op {
 public:
  explicit WhereOp(NodeReader& /*node*/) : Op({.in_place_inputs = {1, 2}, .elementwise = true}) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
};

}  // namespace tenon
