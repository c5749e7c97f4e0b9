#include "core/ops/sum_normalization.h"

#include <algorithm>

#include "core/ops/misfit.h"

namespace tenon {

using enum DataType;

SkipNormalizationOp::SkipNormalizationOp(NodeReader& node, bool centres)
    : Op({.in_place_inputs = {kInput, kSkip}}),
      centres_(centres),
      epsilon_(node.Float("epsilon", 1e-12F)) {}

absl::Status SkipNormalizationOp::InferTypes(std::span<const ValueType> inputs,
                                             std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, kInput, {kFloat32, kFloat16, kBFloat16}));
  TENON_RETURN_IF_ERROR(Op::InferTypes(inputs, outputs));
  for (const int statistic : {kMean, kInverseDeviation}) {
    if (statistic < std::ssize(outputs)) outputs[statistic] = {kFloat32};
  }
  return absl::OkStatus();
}

absl::Status SkipNormalizationOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& shape = inputs[kInput].shape;
  const Dims& skip = inputs[kSkip].shape;
  const absl::StatusOr<Dims> joint = BroadcastShapes(shape, skip);
  if (!joint.ok() || *joint != shape || skip.empty() || skip.back() != shape.back()) {
    return Misfit("a skip of shape ", skip, " does not suit ", shape);
  }
  for (int i = kGamma; i < inputs.size(); ++i) {
    if (inputs.has(i) && inputs[i].shape != Dims{shape.back()}) {
      return Misfit("input ", i, " is ", inputs[i].shape, " but must be ", Dims{shape.back()},
                    " to suit ", shape);
    }
  }
  std::ranges::fill(outputs, shape);
  for (const int statistic : {kMean, kInverseDeviation}) {
    if (statistic < std::ssize(outputs)) outputs[statistic].back() = 1;
  }
  return absl::OkStatus();
}

EmbedNormalizationOp::EmbedNormalizationOp(NodeReader& node)
    : epsilon_(node.Float("epsilon", 1e-12F)) {
  for (const int i : {kWords, kPositions, kGamma, kBeta}) {
    if (!node.has_input(i)) node.Fail(InvalidModel("input ", i, " is missing"));
  }
  if (node.has_input(kSegmentIds) != node.has_input(kSegments)) {
    node.Fail(InvalidModel("segment_ids and segment_embedding must come together"));
  }
}

absl::Status EmbedNormalizationOp::InferTypes(std::span<const ValueType> inputs,
                                              std::span<ValueType> outputs) const {
  for (const int i : {kWordIds, kSegmentIds, kMask, kPositionIds}) {
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, i, {kInt32}));
  }
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, kWords, {kFloat32, kFloat16, kBFloat16}));
  for (const int i : {kPositions, kSegments, kGamma, kBeta}) {
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, i, {inputs[kWords].element}));
  }
  std::ranges::fill(outputs, inputs[kWords]);
  if (kMaskIndex < outputs.size()) outputs[kMaskIndex] = {kInt32};
  return absl::OkStatus();
}

absl::Status EmbedNormalizationOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  for (const int i : {kWordIds, kSegmentIds, kWords, kPositions, kSegments, kMask, kPositionIds}) {
    if (inputs.has(i) && inputs[i].rank() != 2) {
      return InvalidArgument("input ", i, " is ", inputs[i].shape, " but must be a matrix");
    }
  }
  const Dims& ids = inputs[kWordIds].shape;
  const int64_t hidden = inputs[kWords].shape[1];
  for (int i = kSegmentIds; i < inputs.size(); ++i) {
    if (!inputs.has(i)) continue;
    const Dims& shape = inputs[i].shape;
    Dims expected = ids;
    if (i == kWords || i == kPositions || i == kSegments) expected = {shape[0], hidden};
    if (i == kGamma || i == kBeta) expected = {hidden};
    if (i == kPositionIds && shape[0] == 1) expected[0] = 1;
    if (shape != expected) {
      return InvalidArgument("input ", i, " is ", shape, " but must be ", expected);
    }
  }
  if (const int64_t rows = inputs[kPositions].shape[0];
      !inputs.has(kPositionIds) && ids[1] > rows) {
    return InvalidArgument("there are ", ids[1], " tokens but position_embedding has only ", rows,
                           " rows");
  }
  std::ranges::fill(outputs, Dims{ids[0], ids[1], hidden});
  if (kMaskIndex < outputs.size()) outputs[kMaskIndex] = {ids[0]};
  return absl::OkStatus();
}

}  // namespace tenon
