#pragma once

#include <cstdint>

#include "core/ops/fused_activation.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"
#include "core/ops/window.h"

namespace tenon {

// X is [batch, groups * channels, ...], W is [groups * filters, channels, ...], and the bias is
// [groups * filters].
struct ConvGeometry {
  int64_t batch = 0;
  int64_t groups = 1;
  int64_t channels = 0;  // Inputs of each group.
  int64_t filters = 0;   // Outputs of each group.
  Window window;
};

// Conv and tenon.FusedConv, which is activation(convolution + bias + residual). The residual is
// input 3: for one group only, and of the result's shape. The result may overwrite it.
class ConvOp : public Op {
 public:
  ConvOp(NodeReader& node, bool fused);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& /*output*/) const override {
    return ByBlockIf(axis == 0, {0, 3});
  }

  // Checks the inputs' shapes.
  absl::StatusOr<ConvGeometry> Geometry(Args inputs) const;

  int64_t groups() const { return groups_; }
  FusedActivation activation() const { return activation_; }

 private:
  WindowAttributes window_;
  int64_t groups_;
  bool fused_;
  FusedActivation activation_;
};

}  // namespace tenon
