// Activations of two operands that multiply x by a gate between 0 and 1. Their rows are in
// activation.cc.
#pragma once

#include "core/ops/functions.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

class GateOp : public Op {
 public:
  GateOp(NodeReader& node, GateFunction function);

  GateFunction function() const { return function_; }
  // The second operand where the node has no input 1: alpha, or a bias of zero.
  float constant() const { return constant_; }

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

 private:
  GateFunction function_;
  float constant_;
};

}  // namespace tenon
