#include "core/ops/resize.h"

#include <algorithm>
#include <cmath>

#include "core/ops/registry.h"
#include "core/ops/steering.h"

namespace tenon {
namespace {

Interpolation ReadMode(NodeReader& node) {
  using enum Interpolation;
  return node.Choice<Interpolation>(
      "mode", "nearest",
      {{"nearest", kNearest}, {"linear", kLinear}, {"bilinear", kLinear}, {"cubic", kCubic}});
}

absl::Status SetOutput(ResizeAxis& axis, double size) {
  if (std::isnan(size) || size < 0 || size > kMaxTensorBytes || (axis.input == 0 && size >= 1)) {
    return InvalidArgument("an axis of ", axis.input, " cannot be resized to ", size);
  }
  axis.output = static_cast<int64_t>(size);
  return absl::OkStatus();
}

}  // namespace

ResizeOp::ResizeOp(NodeReader& node)
    : Op({.value_inputs = {1, 2, 3},
          .grows = true,
          .only_float = ReadMode(node) != Interpolation::kNearest}),
      mode(ReadMode(node)),
      cubic_coefficient(node.Float("cubic_coeff_a", kUsualCubicCoefficient)),
      extrapolation_value(node.Float("extrapolation_value", 0)),
      antialias(node.Flag("antialias", false)),
      exclude_outside(node.Flag("exclude_outside", false)),
      is_old_(node.opset() < 11 || node.op_type() == "Upsample"),
      mapping_(node.Choice<Mapping>("coordinate_transformation_mode",
                                    is_old_ ? "asymmetric" : "half_pixel",
                                    {{"half_pixel", Mapping::kHalfPixel},
                                     {"half_pixel_symmetric", Mapping::kHalfPixelSymmetric},
                                     {"pytorch_half_pixel", Mapping::kPytorchHalfPixel},
                                     {"align_corners", Mapping::kAlignCorners},
                                     {"asymmetric", Mapping::kAsymmetric},
                                     {"tf_half_pixel_for_nn", Mapping::kTfHalfPixel},
                                     {"tf_crop_and_resize", Mapping::kCrop}})),
      rounding_(is_old_ ? Rounding::kOld
                        : node.Choice<Rounding>("nearest_mode", "round_prefer_floor",
                                                {{"round_prefer_floor", Rounding::kHalfDown},
                                                 {"round_prefer_ceil", Rounding::kHalfUp},
                                                 {"floor", Rounding::kFloor},
                                                 {"ceil", Rounding::kCeil}})),
      aspect_(node.Choice<Aspect>("keep_aspect_ratio_policy", "stretch",
                                  {{"stretch", Aspect::kStretch},
                                   {"not_larger", Aspect::kNotLarger},
                                   {"not_smaller", Aspect::kNotSmaller}})),
      axes_(node.Ints("axes")),
      scales_(node.Find<std::vector<float>>("scales").value_or(std::vector<float>())) {}

absl::Status ResizeOp::InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const {
  outputs[0] = inputs[0];
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, TypeClass::kNumberOrBool));
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 1, TypeClass::kNumber));
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 2, TypeClass::kFloat));
  return ExpectIntegers(inputs, 3);
}

absl::Status ResizeOp::ApplySizes(const Tensor& sizes, const Dims& listed, ResizeAxes& axes) const {
  const ResizeAxis* ruler = nullptr;
  for (int i = 0; i < listed.size(); ++i) {
    ResizeAxis& axis = axes[listed[i]];
    axis.to = ReadNumber(sizes, i);
    axis.from = static_cast<double>(axis.input);
    TENON_RETURN_IF_ERROR(SetOutput(axis, axis.to));
    const bool smaller = ruler != nullptr && axis.to * ruler->from < ruler->to * axis.from;
    if (ruler == nullptr || smaller == (aspect_ == Aspect::kNotLarger)) ruler = &axis;
  }
  if (aspect_ == Aspect::kStretch || ruler == nullptr) return absl::OkStatus();
  for (const int64_t index : listed) {
    ResizeAxis& axis = axes[index];
    axis.to = ruler->to;
    axis.from = ruler->from;
    TENON_RETURN_IF_ERROR(
        SetOutput(axis, static_cast<double>(axis.input) * axis.to / axis.from + 0.5));
  }
  return absl::OkStatus();
}

absl::StatusOr<ResizeAxes> ResizeOp::Geometry(Args inputs) const {
  const Dims& shape = inputs[0].shape;
  ResizeAxes axes;
  Dims listed;
  for (int axis = 0; axis < shape.size(); ++axis) {
    axes[axis] = {shape[axis], shape[axis]};
    listed.push_back(axis);
  }
  if (axes_) {
    TENON_ASSIGN_OR_RETURN(listed, NormalizeAxes(IntList(*axes_), shape.size()));
  }
  // An empty tensor stands for one that is omitted.
  const auto count = [&](int input) { return inputs.has(input) ? inputs[input].size() : 0; };
  const int scales = is_old_ ? 1 : 2;
  if (count(scales) + std::ssize(scales_) + count(3) != listed.size() ||
      (count(3) > 0 && count(3) < listed.size()) || (count(scales) > 0 && !scales_.empty())) {
    return InvalidArgument("either scales or sizes must have ", listed.size(), " entries");
  }
  if (mapping_ == Mapping::kCrop && !is_old_ && count(1) > 0) {
    if (count(1) != 2 * int64_t{listed.size()})
      return InvalidArgument("roi must have ", 2 * listed.size(), " entries");
    for (int i = 0; i < listed.size(); ++i) {
      axes[listed[i]].roi_start = ReadNumber(inputs[1], i);
      axes[listed[i]].roi_end = ReadNumber(inputs[1], listed.size() + i);
    }
  }
  if (count(3) > 0) TENON_RETURN_IF_ERROR(ApplySizes(inputs[3], listed, axes));
  for (int i = 0; count(3) == 0 && i < listed.size(); ++i) {
    ResizeAxis& axis = axes[listed[i]];
    axis.to = scales_.empty() ? ReadNumber(inputs[scales], i) : scales_[i];
    if (axis.to == 1) continue;
    // In float, as ONNX Runtime has it, 0.7 of 10 is 7.
    TENON_RETURN_IF_ERROR(
        SetOutput(axis, static_cast<float>(axis.to * static_cast<double>(axis.input))));
  }
  return axes;
}

absl::Status ResizeOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const ResizeAxes axes, Geometry(inputs));
  for (int axis = 0; axis < inputs[0].rank(); ++axis) outputs[0].push_back(axes[axis].output);
  return absl::OkStatus();
}

std::optional<double> ResizeOp::SourceOf(const ResizeAxis& axis, int64_t position) const {
  const auto x = static_cast<double>(position);
  const auto input = static_cast<double>(axis.input);
  const double length = input * axis.to / axis.from;  // Before it was rounded.
  const double centre = (x + 0.5) * axis.from / axis.to;
  switch (mapping_) {
    case Mapping::kHalfPixel:
      return centre - 0.5;
    case Mapping::kHalfPixelSymmetric:
      return input / 2 * (1 - static_cast<double>(axis.output) / length) + centre - 0.5;
    case Mapping::kPytorchHalfPixel:
      return axis.output > 1 ? centre - 0.5 : 0;
    case Mapping::kAlignCorners:
      return axis.output > 1 ? x * (input - 1) / (length - 1) : 0;
    case Mapping::kAsymmetric:
      return x * axis.from / axis.to;
    case Mapping::kTfHalfPixel:
      return centre;
    case Mapping::kCrop:
      break;
  }
  const double span = (axis.roi_end - axis.roi_start) * (input - 1);
  const double source =
      axis.roi_start * (input - 1) + (axis.output > 1 ? x * span / (length - 1) : span / 2);
  return source >= 0 && source <= input - 1 ? std::optional(source) : std::nullopt;
}

double ResizeOp::Nearest(const ResizeAxis& axis, double source) const {
  // A scale such as 1.2 is a little off as a float, which rounding to float undoes.
  if (std::abs(source) < 0x1p20) source = static_cast<float>(source);
  if (rounding_ == Rounding::kHalfDown) return std::ceil(source - 0.5);
  if (rounding_ == Rounding::kHalfUp) return std::floor(source + 0.5);
  const bool rises =
      rounding_ == Rounding::kCeil || (rounding_ == Rounding::kOld && axis.to < axis.from);
  return rises ? std::ceil(source) : std::floor(source);
}

std::span<const OpRow> ResizeOps() {
  static constexpr OpRow kRows[] = {
      {"Resize", {1, 4}, {1, 1}, New<ResizeOp>},
      {"Upsample", {1, 2}, {1, 1}, New<ResizeOp>},
  };
  return kRows;
}

}  // namespace tenon
