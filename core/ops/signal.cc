#include "core/ops/signal.h"

#include <algorithm>
#include <cmath>

#include "core/ops/axis_split.h"
#include "core/ops/registry.h"
#include "core/ops/steering.h"

namespace tenon {
namespace {

absl::StatusOr<int64_t> ReadCount(Args inputs, int position, std::string_view name,
                                  int64_t fallback) {
  TENON_RETURN_IF_ERROR(ExpectScalar(inputs, position, name));
  const int64_t count = inputs.has(position) ? IntList(inputs[position])[0] : fallback;
  if (count >= 1 && count <= INT32_MAX) return count;
  return InvalidArgument(name, " must be from 1 to ", INT32_MAX, ", not ", count);
}

// [dft_length / 2 + 1, num_mel_bins]
class MelWeightMatrixOp final : public Op {
 public:
  explicit MelWeightMatrixOp(NodeReader& node)
      : Op({.value_inputs = {0, 1, 2}, .grows = true}),
        type_(FindDataType(node, "output_datatype").value_or(DataType::kFloat32)) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    outputs[0] = {type_};
    for (const size_t i : {0, 1, 2}) TENON_RETURN_IF_ERROR(ExpectIntegers(inputs, i));
    TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 3, TypeClass::kFloat));
    return ExpectTypeClass(inputs, 4, TypeClass::kFloat);
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    TENON_ASSIGN_OR_RETURN(const int64_t bands, ReadCount(inputs, 0, "num_mel_bins", 0));
    TENON_ASSIGN_OR_RETURN(const int64_t length, ReadCount(inputs, 1, "dft_length", 0));
    TENON_RETURN_IF_ERROR(ReadCount(inputs, 2, "sample_rate", 0).status());
    outputs[0] = {length / 2 + 1, bands};
    TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 3, "lower_edge_hertz"));
    return ExpectScalar(inputs, 4, "upper_edge_hertz");
  }

 private:
  DataType type_;
};

}  // namespace

FourierOp::FourierOp(NodeReader& node, bool in_frames)
    : Op({.value_inputs = in_frames ? InputSet{1, 3} : InputSet{1, 2}, .only_float = true}),
      in_frames(in_frames),
      inverse(!in_frames && node.Flag("inverse", false)),
      onesided(node.Flag("onesided", in_frames)),
      axis_(node.Int("axis", node.opset() < 20 ? 1 : -2)) {}

absl::Status FourierOp::InferTypes(std::span<const ValueType> inputs,
                                   std::span<ValueType> outputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    TENON_RETURN_IF_ERROR(traits().value_inputs.contains(i)
                              ? ExpectIntegers(inputs, i)
                              : ExpectTensorOf(inputs, i, {DataType::kFloat32}));
  }
  outputs[0] = inputs[0];
  return absl::OkStatus();
}

absl::StatusOr<Transforms> FourierOp::AlongAxis(Args inputs) const {
  Dims shape = inputs[0].shape;
  TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 2, "axis"));
  TENON_ASSIGN_OR_RETURN(
      const int axis, NormalizeAxis(inputs.has(2) ? IntList(inputs[2])[0] : axis_, shape.size()));
  if (axis == shape.size() - 1)
    return InvalidArgument("the last axis has the parts, and cannot be transformed");
  const bool to_real = onesided && inverse;
  TENON_ASSIGN_OR_RETURN(
      const int64_t length,
      ReadCount(inputs, 1, "dft_length", to_real ? 2 * (shape[axis] - 1) : shape[axis]));
  const AxisSplit split = AxisSplit::Of(shape.Slice(0, shape.size() - 1), axis, axis + 1);
  const auto side = [&] {
    const int64_t step = split.inner * shape.back();
    return Transforms::Side{shape[axis] * step, shape.back(), step, shape[axis], shape.back()};
  };
  const Transforms::Side input = side();
  shape[axis] = onesided && !inverse ? length / 2 + 1 : length;
  shape.back() = to_real ? 1 : 2;
  TENON_RETURN_IF_ERROR(ByteSize(DataType::kFloat32, shape).status());
  return Transforms{split.outer, split.inner, length, input, side(), shape};
}

absl::StatusOr<Transforms> FourierOp::InFrames(Args inputs) const {
  const Dims& signal = inputs[0].shape;
  const int64_t parts = signal.size() == 3 ? signal[2] : 1;
  TENON_ASSIGN_OR_RETURN(const int64_t step, ReadCount(inputs, 1, "frame_step", 0));
  TENON_ASSIGN_OR_RETURN(const int64_t length,
                         ReadCount(inputs, 3, "frame_length",
                                   inputs.has(kWindow) ? inputs[kWindow].size() : signal[1]));
  if (signal.size() > 3 || length > signal[1])
    return InvalidArgument("a signal of shape ", signal, " has no frame of ", length);
  if (inputs.has(kWindow) && inputs[kWindow].shape != Dims{length}) {
    return InvalidArgument("the window has shape ", inputs[kWindow].shape, ", not ", Dims{length});
  }
  const int64_t frames = (signal[1] - length) / step + 1;
  const int64_t bins = onesided ? length / 2 + 1 : length;
  const Dims shape = {signal[0], frames, bins, 2};
  TENON_RETURN_IF_ERROR(ByteSize(DataType::kFloat32, shape).status());
  return Transforms{signal[0],
                    frames,
                    length,
                    {signal[1] * parts, step * parts, parts, length, parts},
                    {frames * bins * 2, bins * 2, 2, bins, 2},
                    shape};
}

absl::StatusOr<Transforms> FourierOp::Geometry(Args inputs) const {
  const Dims& shape = inputs[0].shape;
  // Exporters leave the last axis out of an STFT's real signal.
  const bool is_bare = in_frames && shape.size() == 2;
  if (shape.size() < 2 || (!is_bare && shape.back() != 1 && shape.back() != 2)) {
    return InvalidArgument("shape ", shape, " does not end with the one or two parts of a number");
  }
  return in_frames ? InFrames(inputs) : AlongAxis(inputs);
}

absl::Status FourierOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const Transforms transforms, Geometry(inputs));
  outputs[0] = transforms.output_shape;
  return absl::OkStatus();
}

std::span<const OpRow> SignalOps() {
  static constexpr OpRow kRows[] = {
      {"DFT", {1, 3}, {1, 1}, New<FourierOp, false>},
      {"MelWeightMatrix", {5, 5}, {1, 1}, New<MelWeightMatrixOp>},
      {"STFT", {2, 4}, {1, 1}, New<FourierOp, true>},
  };
  return kRows;
}

}  // namespace tenon
