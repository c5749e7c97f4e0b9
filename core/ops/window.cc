#include "core/ops/window.h"

#include <string>
#include <string_view>

namespace tenon {
namespace {

// No tensor is this long, and sums of a few such numbers cannot overflow.
constexpr int64_t kMaxLength = kMaxTensorBytes;

// Empty if the attribute is absent.
Dims ReadLengths(NodeReader& node, std::string_view name, int64_t least) {
  const Dims values = node.Ints(name).value_or(Dims());
  if (std::ranges::any_of(values, [&](int64_t v) { return v < least || v > kMaxLength; })) {
    node.Fail(InvalidModel(name, " ", values, " must lie between ", least, " and 2^48"));
  }
  return values;
}

absl::Status ExpectLength(std::string_view name, const Dims& values, int length) {
  if (values.empty() || values.size() == length) return absl::OkStatus();
  return InvalidArgument(name, " ", values, " must have ", length, " entries for this input");
}

}  // namespace

Dims Window::OutputShape(int64_t batch, int64_t channels) const {
  Dims shape = {batch, channels};
  for (int i = kMaxWindowRank - rank; i < kMaxWindowRank; ++i) shape.push_back(axes[i].output);
  return shape;
}

WindowAttributes::WindowAttributes(NodeReader& node)
    : kernel_shape_(ReadLengths(node, "kernel_shape", 1)),
      strides_(ReadLengths(node, "strides", 1)),
      dilations_(ReadLengths(node, "dilations", 1)),
      pads_(ReadLengths(node, "pads", 0)),
      ceil_mode_(node.Flag("ceil_mode", false)) {
  const std::string auto_pad = node.String("auto_pad", "");
  if (auto_pad == "VALID") {
    auto_pad_ = AutoPad::kValid;
  } else if (auto_pad == "SAME_UPPER") {
    auto_pad_ = AutoPad::kSameUpper;
  } else if (auto_pad == "SAME_LOWER") {
    auto_pad_ = AutoPad::kSameLower;
  } else if (!auto_pad.empty() && auto_pad != "NOTSET") {
    node.Fail(
        InvalidModel("auto_pad \"", auto_pad, "\" is not NOTSET, VALID, SAME_UPPER or SAME_LOWER"));
  }
}

absl::StatusOr<Window> WindowAttributes::Outline(const Dims& input, const Dims& kernel) const {
  const int rank = kernel.size();
  if (rank == 0 || input.size() != rank + 2) {
    return InvalidArgument("a window of shape ", kernel, " does not suit an input of shape ", input,
                           ", whose first two axes are the batch and the channels");
  }
  if (rank > kMaxWindowRank) {
    return NotImplemented("a window may have at most ", kMaxWindowRank, " axes, not ", rank);
  }
  TENON_RETURN_IF_ERROR(ExpectLength("strides", strides_, rank));
  TENON_RETURN_IF_ERROR(ExpectLength("dilations", dilations_, rank));
  TENON_RETURN_IF_ERROR(ExpectLength("pads", pads_, 2 * rank));
  if (!ByteSize(DataType::kUint8, kernel).ok()) {
    return InvalidArgument("a window of shape ", kernel, " has more than 2^48 taps");
  }

  Window window = {.rank = rank};
  for (int i = 0; i < rank; ++i) {
    WindowAxis& axis = window.axes[kMaxWindowRank - rank + i];
    axis.input = input[i + 2];
    axis.kernel = kernel[i];
    if (!strides_.empty()) axis.stride = strides_[i];
    if (!dilations_.empty()) axis.dilation = dilations_[i];
    if (!pads_.empty() && auto_pad_ == AutoPad::kNotSet) {
      axis.pad_begin = pads_[i];
      axis.pad_end = pads_[rank + i];
    }
    if (axis.kernel < 1 || axis.kernel - 1 > kMaxLength / axis.dilation) {
      return InvalidArgument("a window of ", axis.kernel, " taps with dilation ", axis.dilation,
                             " must span between 1 and 2^48 elements");
    }
  }
  return window;
}

absl::StatusOr<Window> WindowAttributes::Resolve(const Dims& input, const Dims& kernel) const {
  TENON_ASSIGN_OR_RETURN(Window window, Outline(input, kernel));
  for (WindowAxis& axis : std::span(window.axes).last(window.rank))
    TENON_RETURN_IF_ERROR(ResolvePadsAndOutput(axis));
  return window;
}

absl::StatusOr<Window> WindowAttributes::ResolveTransposed(const Dims& input, const Dims& kernel,
                                                           const Dims& output_padding,
                                                           const Dims& output_shape) const {
  TENON_ASSIGN_OR_RETURN(Window window, Outline(input, kernel));
  TENON_RETURN_IF_ERROR(ExpectLength("output_padding", output_padding, window.rank));
  // Some files have the batch and the channels in front.
  const int skipped = output_shape.size() == window.rank + 2 ? 2 : 0;
  TENON_RETURN_IF_ERROR(ExpectLength("output_shape", output_shape, window.rank + skipped));
  const bool is_same = auto_pad_ == AutoPad::kSameUpper || auto_pad_ == AutoPad::kSameLower;
  for (int i = 0; i < window.rank; ++i) {
    WindowAxis& axis = window.axes[kMaxWindowRank - window.rank + i];
    const int64_t extra = output_padding.empty() ? 0 : output_padding[i];
    axis.output = axis.input;
    if (axis.output > kMaxLength / axis.stride || extra < 0 || extra > kMaxLength) {
      return InvalidArgument("strides ", strides_, " and output_padding ", output_padding,
                             " do not suit an input of shape ", input);
    }
    const int64_t full =
        (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1 + extra;
    axis.input = full - axis.pad_begin - axis.pad_end;
    if (is_same || !output_shape.empty()) {
      axis.input = output_shape.empty() ? axis.output * axis.stride : output_shape[skipped + i];
      const int64_t pads = full - std::clamp<int64_t>(axis.input, 0, std::max<int64_t>(full, 0));
      axis.pad_begin = auto_pad_ == AutoPad::kSameUpper ? pads / 2 : pads - pads / 2;
      axis.pad_end = pads - axis.pad_begin;
    }
  }
  return window;
}

absl::Status WindowAttributes::ResolvePadsAndOutput(WindowAxis& axis) const {
  const int64_t extent = (axis.kernel - 1) * axis.dilation + 1;
  if (auto_pad_ == AutoPad::kSameUpper || auto_pad_ == AutoPad::kSameLower) {
    axis.output = DivideRoundingUp(axis.input, axis.stride);
    const int64_t pads =
        std::max<int64_t>((axis.output - 1) * axis.stride + extent - axis.input, 0);
    axis.pad_begin = auto_pad_ == AutoPad::kSameUpper ? pads / 2 : pads - pads / 2;
    axis.pad_end = pads - axis.pad_begin;
    return absl::OkStatus();
  }

  const int64_t padded = axis.pad_begin + axis.input + axis.pad_end;
  const bool rounds_up = ceil_mode_ && auto_pad_ == AutoPad::kNotSet;
  const int64_t travel = padded - extent + (rounds_up ? axis.stride - 1 : 0);
  if (travel < 0) {
    return InvalidArgument("a window that spans ", extent, " elements does not fit an axis of ",
                           padded, ", padding included");
  }
  axis.output = travel / axis.stride + 1;
  if (rounds_up && axis.InputAt(axis.output - 1, 0) >= axis.input) --axis.output;
  return absl::OkStatus();
}

}  // namespace tenon
