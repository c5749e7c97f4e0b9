#include "core/ops/sampling.h"

#include <algorithm>

#include "core/ops/registry.h"
#include "core/ops/steering.h"

namespace tenon {

GridSampleOp::GridSampleOp(NodeReader& node)
    : Op({.only_float = true}),
      mode(node.Choice<Interpolation>("mode", "linear",
                                      {{"linear", Interpolation::kLinear},
                                       {"nearest", Interpolation::kNearest},
                                       {"cubic", Interpolation::kCubic},
                                       {"bilinear", Interpolation::kLinear},
                                       {"bicubic", Interpolation::kCubic}})),
      padding(node.Choice<Padding>("padding_mode", "zeros",
                                   {{"zeros", Padding::kZeros},
                                    {"border", Padding::kBorder},
                                    {"reflection", Padding::kReflection}})),
      align_corners(node.Flag("align_corners", false)) {}

absl::Status GridSampleOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& x = inputs[0].shape;
  const Dims& grid = inputs[1].shape;
  if (x.size() < 3 || grid.size() != x.size() || grid[0] != x[0] || grid.back() != x.size() - 2 ||
      x.Product(2, x.size()) == 0) {
    return InvalidArgument("a grid of shape ", grid, " does not suit an input of shape ", x);
  }
  if (grid.back() > kMaxWindowRank)
    return NotImplemented("a grid may have at most ", kMaxWindowRank, " axes");
  outputs[0] = x.Slice(0, 2);
  outputs[0].append(grid.Slice(1, grid.size() - 1));
  return absl::OkStatus();
}

DeformedPatchesOp::DeformedPatchesOp(NodeReader& node)
    : Op({.value_inputs = {kWeightShape}, .only_float = true}),
      groups(node.Int("offset_group", 1)),
      window_(node) {
  if (groups < 1) node.Fail(InvalidModel("offset_group must be at least 1, not ", groups));
  if (!node.has_input(kWeightShape)) node.Fail(InvalidModel("input ", kWeightShape, " is missing"));
}

absl::Status DeformedPatchesOp::InferTypes(std::span<const ValueType> inputs,
                                           std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectIntegers(inputs, kWeightShape));
  return Op::InferTypes(inputs.first(kWeightShape), outputs);
}

absl::StatusOr<Window> DeformedPatchesOp::Geometry(Args inputs) const {
  TENON_ASSIGN_OR_RETURN(const Dims weights, ReadDims(inputs[kWeightShape]));
  return window_.Resolve(inputs[kX].shape,
                         weights.Slice(std::min(2, weights.size()), weights.size()));
}

absl::Status DeformedPatchesOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const Window window, Geometry(inputs));
  const Dims& x = inputs[kX].shape;
  if (x[1] % groups != 0 || x[1] == 0)
    return InvalidArgument(x[1], " channels cannot be split into ", groups, " groups");
  TENON_RETURN_IF_ERROR(ByteSize(DataType::kFloat32, {x[1], window.taps()}).status());
  for (const auto& [input, each] : {std::pair(kOffsets, window.rank), {kMask, 1}}) {
    const Dims expected = window.OutputShape(x[0], groups * window.taps() * each);
    if (!inputs.has(input) || inputs[input].shape == expected) continue;
    return InvalidArgument(input == kMask ? "mask" : "offset", " has shape ", inputs[input].shape,
                           ", not ", expected);
  }
  outputs[0] = {x[0], x[1] * window.taps(), window.output_size()};
  return absl::OkStatus();
}

RoiOp::RoiOp(NodeReader& node, bool aligns)
    : Op({.only_float = true}),
      aligns(aligns),
      averages(aligns && node.Choice<bool>("mode", "avg", {{"avg", true}, {"max", false}})),
      half_pixel(node.Choice<bool>("coordinate_transformation_mode",
                                   node.opset() < 16 ? "output_half_pixel" : "half_pixel",
                                   {{"half_pixel", true}, {"output_half_pixel", false}})),
      scale(node.Float("spatial_scale", 1)),
      sampling_ratio(node.Int("sampling_ratio", 0)),
      bins_(node.Ints("pooled_shape")
                .value_or(Dims{node.Int("output_height", 1), node.Int("output_width", 1)})) {
  if (bins_.size() != 2) node.Fail(InvalidModel("pooled_shape must have two entries"));
}

absl::Status RoiOp::InferTypes(std::span<const ValueType> inputs,
                               std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectIntegers(inputs, 2));
  return Op::InferTypes(inputs.first(2), outputs);
}

absl::Status RoiOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& x = inputs[0].shape;
  const Dims& boxes = inputs[1].shape;
  if (x.size() != 4 || x[2] * x[3] == 0 || boxes.size() != 2 || boxes[1] != (aligns ? 4 : 5) ||
      (aligns && inputs[2].shape != Dims{boxes[0]})) {
    return InvalidArgument("boxes of shape ", boxes,
                           " do not suit their indices or an input of shape ", x);
  }
  outputs[0] = {boxes[0], x[1], bins_[0], bins_[1]};
  return absl::OkStatus();
}

std::span<const OpRow> SamplingOps() {
  static constexpr OpRow kRows[] = {
      {"GridSample", {2, 2}, {1, 1}, New<GridSampleOp>},
      {"MaxRoiPool", {2, 2}, {1, 1}, New<RoiOp, false>},
      {"RoiAlign", {3, 3}, {1, 1}, New<RoiOp, true>},
      {"tenon.DeformedPatches", {2, 4}, {1, 1}, New<DeformedPatchesOp>},
  };
  return kRows;
}

}  // namespace tenon
