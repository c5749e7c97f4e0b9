#include "core/ops/channels_last.h"

#include <array>

#include "core/ops/registry.h"

namespace tenon {
namespace {

absl::StatusOr<Dims> ChannelsFirst(const Dims& image) {
  if (image.size() != 4) return InvalidArgument("an image has four axes, unlike ", image);
  return Dims{image[0], image[3], image[1], image[2]};
}

Dims ImageAfter(const Window& window, int64_t batch, int64_t channels) {
  return {batch, window.axes[1].output, window.axes[2].output, channels};
}

}  // namespace

absl::Status ChannelsLastPoolOp::InferTypes(std::span<const ValueType> inputs,
                                            std::span<ValueType> outputs) const {
  outputs[0] = inputs[0];
  return ExpectTensorOf(inputs, 0, {DataType::kFloat32});
}

absl::StatusOr<Window> ChannelsLastPoolOp::Geometry(const Dims& input) const {
  TENON_ASSIGN_OR_RETURN(const Dims planes, ChannelsFirst(input));
  return pool_.Geometry(planes);
}

absl::Status ChannelsLastPoolOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& input = inputs[0].shape;
  TENON_ASSIGN_OR_RETURN(const Window window, Geometry(input));
  outputs[0] = ImageAfter(window, input[0], input[3]);
  return absl::OkStatus();
}

ChannelsLastConvOp::ChannelsLastConvOp(NodeReader& node, bool pools)
    : Op({.in_place_inputs = {3}}), conv_(node, /*fused=*/true) {
  if (conv_.activation() > FusedActivation::kRelu) node.Fail(InvalidModel("takes only Relu"));
  if (!pools) return;
  Node pool;
  for (const auto& [name, value] : node.node().attributes) {
    if (name.starts_with(kPoolPrefix)) pool.attributes[name.substr(kPoolPrefix.size())] = value;
  }
  NodeReader attributes(pool);
  pool_.emplace(attributes, Pooling::kMax);
  node.Fail(attributes.status());
}

absl::StatusOr<ChannelsLastConvOp::Layers> ChannelsLastConvOp::Geometry(Args inputs) const {
  std::array<Tensor, 4> tensors;
  std::array<int32_t, 4> indices = {-1, -1, -1, -1};
  for (int i = 0; i < inputs.size(); ++i) {
    if (!inputs.has(i)) continue;
    indices[i] = i;
    tensors[i] = inputs[i];
    if (i == 1 || i == 2) continue;
    TENON_ASSIGN_OR_RETURN(tensors[i].shape, ChannelsFirst(inputs[i].shape));
  }
  const Args planes(tensors.data(), indices);
  Dims convolved;
  TENON_RETURN_IF_ERROR(conv_.InferShapes(planes, {&convolved, 1}));
  Layers layers = {*conv_.Geometry(planes)};
  if (pool_) {
    TENON_RETURN_IF_ERROR(ByteSize(DataType::kFloat32, convolved).status());
    TENON_ASSIGN_OR_RETURN(layers.pool, pool_->Geometry(convolved));
  }
  return layers;
}

absl::Status ChannelsLastConvOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const Layers layers, Geometry(inputs));
  const auto& [conv, pool] = layers;
  outputs[0] = ImageAfter(pool.value_or(conv.window), conv.batch, conv.groups * conv.filters);
  return absl::OkStatus();
}

std::span<const OpRow> ChannelsLastOps() {
  static constexpr OpRow kRows[] = {
      {"tenon.ChannelsLastAveragePool", {1, 1}, {1, 1}, New<ChannelsLastPoolOp, Pooling::kAverage>},
      {"tenon.ChannelsLastConv", {2, 4}, {1, 1}, New<ChannelsLastConvOp, false>},
      {"tenon.ChannelsLastConvMaxPool", {2, 3}, {1, 1}, New<ChannelsLastConvOp, true>},
      {"tenon.ChannelsLastMaxPool", {1, 1}, {1, 1}, New<ChannelsLastPoolOp, Pooling::kMax>},
  };
  return kRows;
}

}  // namespace tenon
