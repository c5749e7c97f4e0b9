#include "core/ops/quantized.h"

#include <algorithm>
#include <bit>
#include <string_view>

#include "core/common/tiny_types.h"
#include "core/ops/integer_product.h"
#include "core/ops/registry.h"

namespace tenon {
namespace {

using enum DataType;

// Keeps the product of two sizes far from overflow.
constexpr int64_t kLargestSize = int64_t{1} << 30;

int64_t CheckSize(NodeReader& node, std::string_view name, int64_t size, int64_t least) {
  if (size >= least && size <= kLargestSize) return size;
  node.Fail(InvalidModel(name, " is ", size, " but must be from ", least, " to ", kLargestSize));
  return least;
}

int64_t CheckBlockSize(NodeReader& node, int64_t size) {
  if (!std::has_single_bit(static_cast<uint64_t>(size))) {
    node.Fail(InvalidModel("block_size is ", size, " but must be a power of two"));
  }
  return CheckSize(node, "block_size", size, 16);
}

int ReadBits(NodeReader& node) {
  const int64_t bits = node.Int("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) {
    node.Fail(NotImplemented("bits is ", bits, "; only 2, 4 and 8 are supported"));
  }
  return static_cast<int>(bits);
}

absl::Status ExpectReal(std::span<const ValueType> inputs, size_t position) {
  return ExpectTensorOf(inputs, position, {kFloat32, kFloat16, kBFloat16});
}

absl::Status ExpectShape(std::string_view name, const Dims& shape, const Dims& expected) {
  if (shape == expected) return absl::OkStatus();
  return InvalidArgument(name, " must have shape ", expected, ", not ", shape);
}

ScaleLayout LayoutAlong(const Dims& shape, int axis, int64_t block_size) {
  return {shape[axis], shape.Product(axis + 1, shape.size()), block_size};
}

class DynamicQuantizeLinearOp final : public Op {
 public:
  explicit DynamicQuantizeLinearOp(NodeReader& /*node*/) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    outputs[0] = outputs[2] = {kUint8};
    outputs[1] = {kFloat32};
    return ExpectTensorOf(inputs, 0, {kFloat32});
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    outputs[0] = inputs[0].shape;
    return absl::OkStatus();
  }
};

// tenon.ScaledAdd: the Add of two DequantizeLinear, quantised again. Its inputs are A and B, and
// then a scale and a zero point for each of A, B and Y.
class ScaledAddOp final : public Op {
 public:
  explicit ScaledAddOp(NodeReader& /*node*/)
      : Op({.in_place_inputs = {0, 1}, .elementwise = true}) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    outputs[0] = inputs[0];
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {kInt8, kUint8}));
    for (size_t i = 1; i < inputs.size(); ++i) {
      TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, i, {i % 2 == 0 ? kFloat32 : inputs[0].element}));
    }
    return absl::OkStatus();
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    for (int i = 2; i < inputs.size(); ++i) {
      if (inputs[i].size() != 1) return InvalidArgument("input ", i, " must have one element");
    }
    TENON_ASSIGN_OR_RETURN(outputs[0], BroadcastShapes(inputs[0].shape, inputs[1].shape));
    return absl::OkStatus();
  }
};

}  // namespace

ScaleLayout::Run ScaleLayout::RunAt(int64_t element) const {
  const int64_t outer = element / inner / length;
  const int64_t along = element / inner % length;
  const int64_t within = element % inner;
  if (block_size == 0) {
    return inner > 1 ? Run{inner - within, along, 0} : Run{length - along, along, 1};
  }
  const int64_t block = outer * DivideRoundingUp(length, block_size) + along / block_size;
  if (inner > 1) return {inner - within, block * inner + within, 1};
  return {std::min(block_size - along % block_size, length - along), block, 0};
}

LinearQuantizationOp::LinearQuantizationOp(NodeReader& node, Direction direction)
    : direction_(direction),
      saturates_(node.Flag("saturate", true)),
      axis_(node.Int("axis", 1)),
      block_size_(CheckSize(node, "block_size", node.Int("block_size", 0), 0)),
      output_type_(
          static_cast<DataType>(CheckSize(node, "output_dtype", node.Int("output_dtype", 0), 0))) {}

absl::Status LinearQuantizationOp::InferTypes(std::span<const ValueType> inputs,
                                              std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 1, {kFloat32, kFloat16, kBFloat16, kFloat8E8M0}));
  DataType& output = outputs[0].element;
  output = output_type_;
  if (direction_ == Direction::kDequantize) {
    if (!IsTiny(inputs[0].element) || !inputs[0].is_tensor()) {
      TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {kInt8, kUint8, kInt16, kUint16, kInt32}));
    }
    if (output == kUndefined) output = inputs[1].element;
    if (!ExpectReal(outputs, 0).ok()) return InvalidModel("cannot dequantize to ", output);
    return ExpectTensorOf(inputs, 2, {inputs[0].element});
  }
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {kFloat32, kFloat16, kBFloat16, kInt32}));
  if (output == kUndefined && inputs.size() > 2) output = inputs[2].element;
  if (output == kUndefined) output = kUint8;
  if (output != kInt8 && output != kUint8 && output != kInt16 && output != kUint16 &&
      !IsTiny(output)) {
    return NotImplemented("quantizing to ", output, " is not supported");
  }
  return ExpectTensorOf(inputs, 2, {output});
}

absl::Status LinearQuantizationOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  return Geometry(inputs).status();
}

ByBlock LinearQuantizationOp::InputsAlong(int axis, Args inputs, const Dims& output) const {
  const bool uniform = inputs[1].size() == 1 && inputs[1].rank() <= 1;
  return ByBlockIf(
      uniform || (block_size_ == 0 && axis < NormalizeAxis(axis_, output.size()).value_or(0)), {0});
}

absl::StatusOr<ScaleLayout> LinearQuantizationOp::Geometry(Args inputs) const {
  const Dims& shape = inputs[0].shape;
  const Tensor& scale = inputs[1];
  // Files mix scalars with vectors of one element.
  if (inputs.has(2) && (scale.size() != 1 || inputs[2].size() != 1)) {
    TENON_RETURN_IF_ERROR(ExpectShape("the zero point", inputs[2].shape, scale.shape));
  }
  if (scale.size() == 1 && scale.rank() <= 1) return ScaleLayout{.inner = shape.Product()};

  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, shape.size()));
  Dims expected = {shape[axis]};
  if (block_size_ > 0) {
    expected = shape;
    expected[axis] = DivideRoundingUp(shape[axis], block_size_);
  }
  TENON_RETURN_IF_ERROR(ExpectShape("the scale", scale.shape, expected));
  return LayoutAlong(shape, axis, block_size_);
}

MatMulNBitsOp::MatMulNBitsOp(NodeReader& node) {
  NBitsMatrix matrix = {.k = CheckSize(node, "K", node.Require<int64_t>("K"), 1),
                        .bits = ReadBits(node),
                        .block_size = CheckBlockSize(node, node.Require<int64_t>("block_size"))};
  const std::vector<int64_t> widths = node.output_count() > 1
                                          ? node.Require<std::vector<int64_t>>("N")
                                          : std::vector{node.Require<int64_t>("N")};
  if (std::ssize(widths) != node.output_count() ||
      std::ranges::count(node.node().outputs, kOmitted) > 0) {
    node.Fail(InvalidModel("must have an output for each entry of N"));
  }
  for (const int64_t n : widths) {
    matrix.n = CheckSize(node, "N", n, 1);
    const auto has = [&](int input) {
      return node.has_input(Position(std::ssize(matrices_), input));
    };
    if (!has(kB) || !has(kScales)) node.Fail(InvalidModel("a matrix lacks B or its scales"));
    matrices_.push_back(matrix);
  }
  const int64_t level = node.Int("accuracy_level", 0);
  if (level < 0 || level > 4) {
    node.Fail(InvalidModel("accuracy_level is ", level, " but must be from 0 to 4"));
  }
  allows_int8_activations_ = level == 4;
  if (node.Flag("weight_prepacked", false)) {
    node.Fail(NotImplemented("weight_prepacked marks a layout for ONNX Runtime's CUDA kernels; ",
                             "export the model without it"));
  }
}

absl::Status MatMulNBitsOp::InferTypes(std::span<const ValueType> inputs,
                                       std::span<ValueType> outputs) const {
  const DataType real = inputs[kA].element;
  std::ranges::fill(outputs, ValueType{real});
  TENON_RETURN_IF_ERROR(ExpectReal(inputs, kA));
  for (int i = 0; i < std::ssize(matrices_); ++i) {
    const auto expect = [&](int input, std::initializer_list<DataType> allowed) {
      return ExpectTensorOf(inputs, Position(i, input), allowed);
    };
    TENON_RETURN_IF_ERROR(expect(kB, {kUint8}));
    TENON_RETURN_IF_ERROR(expect(kScales, {real}));
    TENON_RETURN_IF_ERROR(expect(kZeroPoints, {kUint8, kFloat32, kFloat16, kBFloat16}));
    TENON_RETURN_IF_ERROR(expect(kBlockIndices, {kInt32}));
    TENON_RETURN_IF_ERROR(expect(kBias, {real}));
  }
  return absl::OkStatus();
}

absl::Status MatMulNBitsOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& shape = inputs[kA].shape;
  if (const int64_t k = matrices_[0].k; shape.empty() || shape.back() != k) {
    return InvalidArgument("A has shape ", shape, " but its last dimension must be K, ", k);
  }
  for (int i = 0; i < std::ssize(matrices_); ++i) {
    for (int input = kB; input <= kBias; ++input) {
      if (!inputs.has(Position(i, input))) continue;
      const Tensor& tensor = inputs[Position(i, input)];
      TENON_RETURN_IF_ERROR(CheckShape(i, input, tensor.type, tensor.shape));
    }
    outputs[i] = shape;
    outputs[i].back() = matrices_[i].n;
  }
  return absl::OkStatus();
}

absl::Status MatMulNBitsOp::CheckShape(int matrix, int input, DataType type,
                                       const Dims& shape) const {
  const auto expect_or_flat = [&](std::string_view name, const Dims& expected) {
    const bool flat = shape.size() == 1 && shape[0] == expected.Product();
    return flat ? absl::OkStatus() : ExpectShape(name, shape, expected);
  };
  const NBitsMatrix& sizes = matrices_[matrix];
  const auto& [k, n, bits, block_size] = sizes;
  switch (input) {
    case kB:
      return ExpectShape("B", shape, {n, sizes.blocks(), block_size * bits / 8});
    case kScales:
      return expect_or_flat("scales", {n, sizes.blocks()});
    case kZeroPoints:
      return expect_or_flat("zero_points", {n, sizes.ZerosPerColumn(type)});
    case kBlockIndices:
      if (shape == Dims{sizes.blocks() * block_size}) return absl::OkStatus();
      return ExpectShape("g_idx", shape, {k});
    default:
      return ExpectShape("bias", shape, {n});
  }
}

GatherBlockQuantizedOp::GatherBlockQuantizedOp(NodeReader& node)
    : gather_axis_(node.Int("gather_axis", 0)),
      quantize_axis_(node.Int("quantize_axis", 1)),
      block_size_(CheckBlockSize(node, node.Int("block_size", 128))),
      bits_(ReadBits(node)) {}

absl::Status GatherBlockQuantizedOp::InferTypes(std::span<const ValueType> inputs,
                                                std::span<ValueType> outputs) const {
  outputs[0] = inputs[kScales];
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, kData, {kUint8}));
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, kIndices, {kInt32, kInt64}));
  TENON_RETURN_IF_ERROR(ExpectReal(inputs, kScales));
  return ExpectTensorOf(inputs, kZeroPoints, {kUint8});
}

absl::Status GatherBlockQuantizedOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const Table table, Geometry(inputs));
  outputs[0] = table.shape.Slice(0, table.gather_axis);
  outputs[0].append(inputs[kIndices].shape);
  outputs[0].append(table.shape.Slice(table.gather_axis + 1, table.shape.size()));
  return absl::OkStatus();
}

absl::StatusOr<GatherBlockQuantizedOp::Table> GatherBlockQuantizedOp::Geometry(Args inputs) const {
  Dims shape = inputs[kData].shape;
  TENON_ASSIGN_OR_RETURN(const int gather_axis, NormalizeAxis(gather_axis_, shape.size()));
  TENON_ASSIGN_OR_RETURN(const int quantize_axis, NormalizeAxis(quantize_axis_, shape.size()));
  shape.back() *= 8 / bits_;
  TENON_ASSIGN_OR_RETURN(Dims expected, ScalesShape(shape));
  TENON_RETURN_IF_ERROR(ExpectShape("scales", inputs[kScales].shape, expected));
  if (inputs.has(kZeroPoints)) {
    expected.back() = DivideRoundingUp(expected.back() * bits_, 8);
    TENON_RETURN_IF_ERROR(ExpectShape("zero_points", inputs[kZeroPoints].shape, expected));
  }
  return Table{shape, gather_axis, LayoutAlong(shape, quantize_axis, block_size_)};
}

absl::StatusOr<Dims> GatherBlockQuantizedOp::ScalesShape(Dims shape) const {
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(quantize_axis_, shape.size()));
  shape[axis] = DivideRoundingUp(shape[axis], block_size_);
  return shape;
}

std::span<const OpRow> QuantizedOps() {
  using enum LinearQuantizationOp::Direction;
  static constexpr OpRow kRows[] = {
      {"ConvInteger", {2, 4}, {1, 1}, New<IntegerConvOp>},
      {"DequantizeLinear", {2, 3}, {1, 1}, New<LinearQuantizationOp, kDequantize>},
      {"DynamicQuantizeLinear", {1, 1}, {3, 3}, New<DynamicQuantizeLinearOp>},
      {"MatMulInteger", {2, 4}, {1, 1}, New<IntegerMatMulOp>},
      {"QuantizeLinear", {2, 3}, {1, 1}, New<LinearQuantizationOp, kQuantize>},
      {"com.microsoft.GatherBlockQuantized", {3, 4}, {1, 1}, New<GatherBlockQuantizedOp>},
      {"com.microsoft.MatMulNBits", {3, 6}, {1, 1}, New<MatMulNBitsOp>},
      {"tenon.MatMulNBitsAbreast", {3, 16}, {2, MatMulNBitsOp::kMostMatrices}, New<MatMulNBitsOp>},
      {"tenon.ScaledAdd", {8, 8}, {1, 1}, New<ScaledAddOp>},
      {"tenon.ScaledConv", {2, 9}, {1, 1}, New<IntegerConvOp>},
      {"tenon.ScaledMatMul", {2, 9}, {1, 1}, New<IntegerMatMulOp>},
  };
  return kRows;
}

}  // namespace tenon
