#include "core/ops/fold.h"

#include <algorithm>
#include <functional>

#include "core/ops/registry.h"
#include "core/ops/steering.h"

namespace tenon {
namespace {

Dims InputShape(const Window& window, int64_t batch, int64_t channels) {
  Dims shape = {batch, channels};
  for (const WindowAxis& axis : std::span(window.axes).last(window.rank))
    shape.push_back(axis.input);
  return shape;
}

}  // namespace

FoldOp::FoldOp(NodeReader& node, bool transposed)
    : Op(transposed ? OpTraits{.value_inputs = {2}, .shape_inputs = {1}, .only_float = true}
                    : OpTraits{.value_inputs = {1, 2}, .only_float = true}),
      window_(node),
      transposed_(transposed),
      output_padding_(node.Ints("output_padding").value_or(Dims())),
      output_shape_(node.Ints("output_shape").value_or(Dims())) {}

absl::Status FoldOp::InferTypes(std::span<const ValueType> inputs,
                                std::span<ValueType> outputs) const {
  outputs[0] = {DataType::kFloat32};
  for (const size_t real : {0, kBias})
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, real, {DataType::kFloat32}));
  if (!transposed_) TENON_RETURN_IF_ERROR(ExpectIntegers(inputs, 1));
  return ExpectIntegers(inputs, 2);
}

absl::StatusOr<Window> FoldOp::Geometry(Args inputs) const {
  TENON_ASSIGN_OR_RETURN(const Dims sizes, ReadDims(inputs[2]));
  if (transposed_) {
    const Dims kernel = sizes.Slice(std::min(2, sizes.size()), sizes.size());
    return window_.ResolveTransposed(inputs[1].shape, kernel, output_padding_, output_shape_);
  }
  TENON_ASSIGN_OR_RETURN(const Dims image, ReadDims(inputs[1]));
  Dims shape = {1, 1};
  shape.append(image);
  TENON_RETURN_IF_ERROR(ByteSize(DataType::kFloat32, shape).status());
  return window_.Resolve(shape, sizes);
}

absl::Status FoldOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const Window window, Geometry(inputs));
  TENON_RETURN_IF_ERROR(ByteSize(DataType::kUint8, window.OutputShape(1, 1)).status());
  const Dims& columns = inputs[0].shape;
  if (columns.size() != 3 || columns[1] % window.taps() != 0 ||
      columns[2] != window.output_size()) {
    return InvalidArgument("shape ", columns, " does not suit ", window.output_size(),
                           " windows of ", window.taps(), " taps");
  }
  const int64_t channels = columns[1] / window.taps();
  if (inputs.has(kBias) && inputs[kBias].shape != Dims{channels}) {
    return InvalidArgument("the bias has shape ", inputs[kBias].shape, ", not ", Dims{channels});
  }
  outputs[0] = InputShape(window, columns[0], channels);
  return absl::OkStatus();
}

absl::Status MaxUnpoolOp::InferTypes(std::span<const ValueType> inputs,
                                     std::span<ValueType> outputs) const {
  outputs[0] = inputs[0];
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {DataType::kFloat32}));
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 1, {DataType::kInt64}));
  return ExpectIntegers(inputs, 2);
}

absl::StatusOr<Dims> MaxUnpoolOp::ImpliedShape(const Dims& input) const {
  TENON_ASSIGN_OR_RETURN(const Window window,
                         window_.ResolveTransposed(input, window_.kernel_shape(), {}, {}));
  const Dims shape = InputShape(window, input[0], input[1]);
  TENON_RETURN_IF_ERROR(ByteSize(DataType::kFloat32, shape).status());
  return shape;
}

absl::Status MaxUnpoolOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  if (inputs[1].shape != inputs[0].shape) {
    return InvalidArgument("indices ", inputs[1].shape, " do not suit values ", inputs[0].shape);
  }
  TENON_ASSIGN_OR_RETURN(outputs[0], ImpliedShape(inputs[0].shape));
  if (!inputs.has(2)) return absl::OkStatus();
  TENON_ASSIGN_OR_RETURN(const Dims given, ReadDims(inputs[2]));
  if (!std::ranges::equal(outputs[0], given, std::less_equal())) {
    return InvalidArgument("output_shape ", given, " does not hold ", outputs[0]);
  }
  outputs[0] = given;
  return absl::OkStatus();
}

std::span<const OpRow> FoldOps() {
  static constexpr OpRow kRows[] = {
      {"Col2Im", {3, 3}, {1, 1}, New<FoldOp, false>},
      {"MaxUnpool", {2, 3}, {1, 1}, New<MaxUnpoolOp>},
      {"tenon.FoldTransposed", {3, 4}, {1, 1}, New<FoldOp, true>},
  };
  return kRows;
}

}  // namespace tenon
