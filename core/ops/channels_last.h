// Convolution and pooling of float images that are laid out [N,H,W,C]. Their attributes, their
// weights and their messages are those of the operators for [N,C,H,W].
#pragma once

#include <optional>
#include <string_view>

#include "core/ops/conv.h"
#include "core/ops/pool.h"

namespace tenon {

// tenon.ChannelsLastMaxPool and tenon.ChannelsLastAveragePool.
class ChannelsLastPoolOp final : public Op {
 public:
  ChannelsLastPoolOp(NodeReader& node, Pooling pooling) : pool_(node, pooling) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& /*output*/) const override {
    return ByBlockIf(axis == 0, {0});
  }

  absl::StatusOr<Window> Geometry(const Dims& input) const;
  const PoolOp& pool() const { return pool_; }

 private:
  PoolOp pool_;
};

// tenon.ChannelsLastConv, which is a tenon.FusedConv, and tenon.ChannelsLastConvMaxPool. That takes
// no residual, and has the attributes of its MaxPool under a prefix.
class ChannelsLastConvOp final : public Op {
 public:
  static constexpr std::string_view kPoolPrefix = "pool_";

  struct Layers {
    ConvGeometry conv;
    std::optional<Window> pool;
  };

  ChannelsLastConvOp(NodeReader& node, bool pools);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    return conv_.InferTypes(inputs, outputs);
  }
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const override {
    return conv_.InputsAlong(axis, inputs, output);
  }

  absl::StatusOr<Layers> Geometry(Args inputs) const;
  const ConvOp& conv() const { return conv_; }

 private:
  ConvOp conv_;
  std::optional<PoolOp> pool_;
};

}  // namespace tenon
