#include "core/ops/normalization.h"

#include <algorithm>

#include "core/ops/misfit.h"
#include "core/ops/registry.h"
#include "core/ops/sum_normalization.h"
#include "core/ops/type_class.h"

namespace tenon {
namespace {

absl::Status ExpectChannels(const Dims& shape) {
  if (shape.size() >= 2) return absl::OkStatus();
  return InvalidArgument("the input needs a batch axis and a channel axis, but is ", shape);
}

absl::Status ExpectParameters(Args inputs, const Dims& shape) {
  for (int i = 1; i < inputs.size(); ++i) {
    if (inputs[i].shape != shape) {
      return InvalidArgument("input ", i, " is ", inputs[i].shape, " but must be ", shape,
                             " to suit ", inputs[0].shape);
    }
  }
  return absl::OkStatus();
}

// RMSNormalization and SimplifiedLayerNormalization, which subtract no mean and add no bias. The
// result has the scale's type. The latter's output 1 is each row's inverse root mean square.
class RmsNormalizationOp : public LayerNormalizationOp {
 public:
  using LayerNormalizationOp::LayerNormalizationOp;

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 1, TypeClass::kFloat));
    TENON_RETURN_IF_ERROR(LayerNormalizationOp::InferTypes(inputs.first(1), outputs));
    outputs[0] = inputs[1];
    return absl::OkStatus();
  }

  // The Mul that a fusion took the scale from would also have broadcast the other way.
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    const absl::Status status = LayerNormalizationOp::InferShapes(inputs, outputs);
    return status.ok() ? status : Misfit(status.message());
  }
};

}  // namespace

absl::Status NormalizationOp::InferTypes(std::span<const ValueType> inputs,
                                         std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, TypeClass::kFloat));
  return Op::InferTypes(inputs, outputs);
}

SoftmaxOp::SoftmaxOp(NodeReader& node, bool log)
    : log_(log), flattens_(node.opset() < 13), axis_(node.Int("axis", flattens_ ? 1 : -1)) {}

AxisSplit SoftmaxOp::Split(const Dims& shape) const {
  const int axis = *NormalizeAxis(axis_, shape.size());
  return AxisSplit::Of(shape, axis, flattens_ ? shape.size() : axis + 1);
}

absl::Status SoftmaxOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  return NormalizeAxis(axis_, inputs[0].rank()).status();
}

LayerNormalizationOp::LayerNormalizationOp(NodeReader& node)
    : RowNormalizationOp(node), axis_(node.Int("axis", -1)) {
  const int64_t stash_type = node.Int("stash_type", 1);
  statistics_type_ = static_cast<DataType>(stash_type);
  if (static_cast<int64_t>(statistics_type_) != stash_type || !IsFloatingPoint(statistics_type_)) {
    node.Fail(InvalidModel("stash_type ", stash_type, " is not a floating-point type"));
  }
}

AxisSplit LayerNormalizationOp::Split(const Dims& shape) const {
  return AxisSplit::Of(shape, *NormalizeAxis(axis_, shape.size()), shape.size());
}

Dims LayerNormalizationOp::ParameterStrides(const Dims& parameter, int rank) const {
  return BroadcastStrides(parameter, DenseStrides(parameter), rank);
}

absl::Status LayerNormalizationOp::InferTypes(std::span<const ValueType> inputs,
                                              std::span<ValueType> outputs) const {
  std::ranges::fill(outputs, ValueType{statistics_type_});
  return NormalizationOp::InferTypes(inputs, outputs.first(1));
}

absl::Status LayerNormalizationOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& shape = inputs[0].shape;
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, shape.size()));
  for (const int i : {1, 2}) {
    if (!inputs.has(i)) continue;
    TENON_ASSIGN_OR_RETURN(const Dims joint, BroadcastShapes(shape, inputs[i].shape));
    if (joint != shape) {
      return InvalidArgument("input ", i, " is ", inputs[i].shape, ", larger than ", shape);
    }
  }
  std::ranges::fill(outputs, shape);
  for (Dims& statistic : outputs.subspan(1)) {
    std::fill(statistic.begin() + axis, statistic.end(), 1);
  }
  return absl::OkStatus();
}

AxisSplit InstanceNormalizationOp::Split(const Dims& shape) const {
  return AxisSplit::Of(shape, 2, shape.size());
}

Dims InstanceNormalizationOp::ParameterStrides(const Dims& /*parameter*/, int rank) const {
  Dims strides = Dims::Filled(rank, 0);
  strides[1] = 1;
  return strides;
}

absl::Status InstanceNormalizationOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  TENON_RETURN_IF_ERROR(ExpectChannels(outputs[0]));
  return ExpectParameters(inputs, {outputs[0][1]});
}

BatchNormalizationOp::BatchNormalizationOp(NodeReader& node)
    : epsilon_(node.Float("epsilon", 1e-5F)), spatial_(node.Flag("spatial", true)) {
  // Before opset 14, asking for the statistics is what selects training.
  if (node.Flag("training_mode", false) || node.output_count() > 1) {
    node.Fail(
        NotImplemented("BatchNormalization in training mode; export the model for inference"));
  }
}

AxisSplit BatchNormalizationOp::Split(const Dims& shape) const {
  return AxisSplit::Of(shape, 1, spatial_ ? std::min(2, shape.size()) : shape.size());
}

absl::Status BatchNormalizationOp::InferTypes(std::span<const ValueType> inputs,
                                              std::span<ValueType> outputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, i, TypeClass::kFloat));
  }
  outputs[0] = inputs[0];
  return absl::OkStatus();
}

absl::Status BatchNormalizationOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& shape = outputs[0] = inputs[0].shape;
  if (shape.size() == 1) return ExpectParameters(inputs, {1});  // One channel is implied.
  TENON_RETURN_IF_ERROR(ExpectChannels(shape));
  return ExpectParameters(inputs, shape.Slice(1, spatial_ ? 2 : shape.size()));
}

LrnOp::LrnOp(NodeReader& node) {
  const auto size = node.Require<int64_t>("size");
  if (size < 1) {
    node.Fail(InvalidModel("size must be positive, not ", size));
    return;
  }
  window_ = {.before = (size - 1) / 2,
             .after = size / 2,
             .scale = node.Float("alpha", 1e-4F) / static_cast<double>(size),
             .bias = node.Float("bias", 1),
             .beta = node.Float("beta", 0.75F)};
}

absl::Status LrnOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  return ExpectChannels(outputs[0]);
}

std::span<const OpRow> NormalizationOps() {
  static constexpr OpRow kRows[] = {
      {"BatchNormalization", {5, 5}, {1, 5}, New<BatchNormalizationOp>},
      {"InstanceNormalization", {3, 3}, {1, 1}, New<InstanceNormalizationOp>},
      {"LRN", {1, 1}, {1, 1}, New<LrnOp>},
      {"LayerNormalization", {2, 3}, {1, 3}, New<LayerNormalizationOp>},
      {"LogSoftmax", {1, 1}, {1, 1}, New<SoftmaxOp, true>},
      {"RMSNormalization", {2, 2}, {1, 1}, New<RmsNormalizationOp>},
      {"SimplifiedLayerNormalization", {2, 2}, {1, 2}, New<RmsNormalizationOp>},
      {"Softmax", {1, 1}, {1, 1}, New<SoftmaxOp, false>},
      {"com.microsoft.EmbedLayerNormalization", {1, 9}, {1, 3}, New<EmbedNormalizationOp>},
      {"com.microsoft.SkipLayerNormalization", {3, 5}, {1, 4}, New<SkipNormalizationOp, true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       {3, 4},
       {1, 4},
       New<SkipNormalizationOp, false>},
  };
  return kRows;
}

}  // namespace tenon
