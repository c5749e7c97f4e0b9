// Operators on quantised tensors. Products are of integers, and the rest is computed in float.
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/substitute.h"
#include "core/optimizer/lowering.h"

namespace tenon {
namespace {

using absl::StrCat;
using absl::Substitute;

std::string DefineQLinearMatMul(Call& /*call*/) {
  return R"(a_scale = Cast<to = 1>(x1) b_scale = Cast<to = 1>(x4)
            real = tenon.ScaledMatMul(x0, x3, x2, x5, a_scale, b_scale)
            y0 = QuantizeLinear(real, x6, x7))";
}

std::string WithBias(Call& call, int bias) {
  return call.has_input(bias) ? StrCat("y0 = Add(real, x", bias, ")") : "y0 = Identity(real)";
}

std::string DefineMatMulIntegerToFloat(Call& call) {
  if (call.type(2).element != DataType::kFloat32) call.Fail(NotImplemented("scales must be float"));
  return StrCat("real = tenon.ScaledMatMul(x0, x1, x4, x5, x2, x3) ", WithBias(call, 6));
}

std::string DefineDynamicQuantizeMatMul(Call& call) {
  return StrCat(R"(a, step, offset = DynamicQuantizeLinear(x0)
                   real = tenon.ScaledMatMul(a, x1, offset, x3, step, x2) )",
                WithBias(call, 4));
}

std::string DefineQGemm(Call& call) {
  return StrCat(Substitute("a = $0(x0) b = $1(x3) product = MatMulInteger(a, b, x2, x5) sums = $2 ",
                           call.Flag("transA", false) ? "Transpose" : "Identity",
                           call.Flag("transB", false) ? "Transpose" : "Identity",
                           call.has_input(6) ? "Add(product, x6)" : "Identity(product)"),
                FloatConstant("alpha", call.Float("alpha", 1)),
                R"(step = Mul(x4, alpha) scale = Mul(x1, step) whole = Cast<to = 1>(sums)
                   real = Mul(whole, scale) )",
                call.has_input(7) ? "y0 = QuantizeLinear(real, x7, x8)" : "y0 = Identity(real)");
}

// Statements that make y0 of x0 by way of `body`, which makes y of x with the channels first.
std::string ChannelsFirst(Call& call, std::string_view body) {
  if (!call.Flag("channels_last", false))
    return StrCat("x = Identity(x0) ", body, " y0 = Identity(y)");
  return StrCat(R"(x = tenon.Relabel<from = "n.c", to = "nc.">(x0) )", body,
                R"( y0 = tenon.Relabel<from = "nc.", to = "n.c">(y))");
}

// In the QDQ form, so that one fusion serves both. A scale may serve all filters though each has a
// zero point, or the other way round.
std::string DefineQLinearConv(Call& call) {
  return ChannelsFirst(call,
                       StrCat(R"(
      count = Shape<end = 1>(x3) scales = Expand(x4, count) zeros = Expand(x5, count)
      w = DequantizeLinear<axis = 0>(x3, scales, zeros) image = DequantizeLinear(x, x1, x2) )",
                              call.has_input(8) ? R"(step = Mul(x1, x4) whole = Cast<to = 1>(x8)
      bias = Mul(whole, step) real = Conv<inherit = 1>(image, w, bias))"
                                                : "real = Conv<inherit = 1>(image, w)",
                              " y = QuantizeLinear(real, x6, x7)"));
}

std::string DefineNhwcMaxPool(Call& /*call*/) {
  return R"(x = tenon.Relabel<from = "n.c", to = "nc.">(x0) y = MaxPool<inherit = 1>(x)
            y0 = tenon.Relabel<from = "nc.", to = "n.c">(y))";
}

// An expression for `real` in the type of the first input.
std::string Quantized(Call& call, int scale) {
  return Substitute("QuantizeLinear<output_dtype = $0>(real, x$1, x$2)", call.type_number(0), scale,
                    scale + 1);
}

// "com.microsoft.QLinearAdd" gives "Add".
std::string_view FloatForm(Call& call) {
  return call.op_type().substr(std::string_view("com.microsoft.QLinear").size());
}

std::string DefineQLinearBinary(Call& call) {
  return StrCat("a = DequantizeLinear(x0, x1, x2) b = DequantizeLinear(x3, x4, x5) real = ",
                FloatForm(call), "(a, b) y0 = ", Quantized(call, 6));
}

std::string DefineQLinearUnary(Call& call) {
  const bool flattens = FloatForm(call) == "Softmax" && call.Int("opset", 13) < 13;
  const std::string middle = flattens ? Substitute(
                                            "flat = Flatten<axis = $0>(a) rows = Softmax(flat) "
                                            "shape = Shape(a) real = Reshape(rows, shape)",
                                            call.Int("axis", 1))
                                      : StrCat("real = ", FloatForm(call), "<inherit = 1>(a)");
  return ChannelsFirst(
      call, StrCat("a = DequantizeLinear(x, x1, x2) ", middle, " y = ", Quantized(call, 3)));
}

std::string DefineQLinearConcat(Call& call) {
  const int parts = (call.input_count() - 2) / 3;
  if (call.input_count() % 3 != 2)
    call.Fail(InvalidModel("each part must have a scale and a zero point"));
  std::string text;
  for (int i = 0; i < parts; ++i) {
    absl::StrAppend(&text, "part", i, " = DequantizeLinear(", Names("x", 2 + 3 * i, 5 + 3 * i),
                    ")\n");
  }
  return StrCat(text, "real = Concat<inherit = 1>(", Names("part", 0, parts),
                ") y0 = QuantizeLinear(real, x0, x1)");
}

std::string DefineQLinearWhere(Call& /*call*/) {
  return R"(a = DequantizeLinear(x1, x2, x3) b = DequantizeLinear(x4, x5, x6) real = Where(x0, a, b)
            y0 = QuantizeLinear(real, x7, x8))";
}

// The past and the present hold the keys and then the values.
std::string DefineQAttention(Call& call) {
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (call.Flag(name, false)) call.Fail(NotImplemented("attribute ", name, " is not supported"));
  }
  const bool has_past = call.has_input(8);
  std::string text = R"(product = tenon.ScaledMatMul(x0, x1, x6, x7, x3, x4) all = Add(product, x2)
                        q, k, v = Split<axis = 2, num_outputs = 3>(all) )";
  if (has_past) {
    absl::StrAppend(&text, IntConstant("first", 0), IntConstant("second", 1),
                    "past_k = Gather(x8, first) past_v = Gather(x8, second) ");
  }
  const std::string attention =
      StrCat(R"(com.microsoft.MultiHeadAttention<inherit = 1>(q, k, v, "", x5)",
             has_past ? R"(, "", past_k, past_v))" : ")");
  if (call.output_count() == 1) return StrCat(text, "y0 = ", attention);
  return StrCat(text, "y0, keys, values = ", attention, IntsConstant("front", {0}),
                R"(top = Unsqueeze(keys, front) bottom = Unsqueeze(values, front)
                   y1 = Concat<axis = 0>(top, bottom))");
}

// Rows are gathered before they are dequantised, so that the tables stay bytes.
std::string DefineQEmbedLayerNormalization(Call& call) {
  return StrCat(IntsConstant("zero", {0}), IntsConstant("one", {1}), R"(
      word_bytes = Gather(x2, x0) words = DequantizeLinear(word_bytes, x8, x13)
      length = Shape<start = 1>(x0) place_bytes = Slice(x3, zero, length)
      places = DequantizeLinear(place_bytes, x9, x14) placed = Add(words, places) )",
                call.has_input(1) ? R"(segment_bytes = Gather(x4, x1)
      segments = DequantizeLinear(segment_bytes, x10, x15) sum = Add(placed, segments) )"
                                  : "sum = Identity(placed) ",
                call.has_input(7) ? "mask = Identity(x7) " : "mask = Sub(x0, x0) ",
                Substitute(R"(
      gamma = DequantizeLinear(x5, x11, x16) beta = DequantizeLinear(x6, x12, x17)
      y0 = LayerNormalization<epsilon = $0>(sum, gamma, beta) y1 = ReduceSum<keepdims = 0>(mask, one))",
                           absl::StrFormat("%.9e", call.Float("epsilon", 1e-12F))));
}

// Only the weights are taken as quantised. They are [direction, depth, gate], with a scale for each
// direction or for each of its gates.
std::string DefineDynamicQuantizeLstm(Call& /*call*/) {
  const auto weights = [](std::string_view name, int bytes, int scale) {
    return Substitute(R"(
      $0_whole = Cast<to = 1>(x$1) $0_zeros = Cast<to = 1>(x$3) $0_zero = Reshape($0_zeros, row)
      $0_step = Reshape(x$2, row) $0_centred = Sub($0_whole, $0_zero) $0_real = Mul($0_centred, $0_step)
      $0 = Transpose<perm = [0, 2, 1]>($0_real))",
                      name, bytes, scale, scale + 1);
  };
  return StrCat(IntsConstant("row", {0, 1, -1}), weights("w", 1, 8), weights("r", 2, 10),
                " y0, y1, y2 = LSTM<inherit = 1>(x0, w, r, x3, x4, x5, x6, x7)");
}

// The weights are [N, K], two to a byte with the first in the high bits. Each picks a level of
// bitsandbytes' FP4 or NF4, which is a share of its block's largest magnitude.
std::string DefineMatMulBnb4(Call& call) {
  static constexpr std::string_view kLevels[] = {
      "0.0, 0.00520833333, 0.666666667, 1.0, 0.333333333, 0.5, 0.166666667, 0.25, "
      "-0.0, -0.00520833333, -0.666666667, -1.0, -0.333333333, -0.5, -0.166666667, -0.25",
      "-1.0, -0.696192801, -0.525073051, -0.394917488, -0.284441382, -0.18477343, -0.0910500363, "
      "0.0, 0.0795802996, 0.160930201, 0.246112302, 0.337915242, 0.440709829, 0.562617004, "
      "0.722956836, 1.0"};
  const auto kind = call.Require<int64_t>("quant_type");
  const auto depth = call.Require<int64_t>("K");
  const auto width = call.Require<int64_t>("N");
  const auto block = call.Require<int64_t>("block_size");
  if (kind != 0 && kind != 1) call.Fail(InvalidModel("quant_type must be 0 or 1, not ", kind));
  if (block < 2 || block % 2 != 0) call.Fail(InvalidModel("block_size must be even, not ", block));
  call.Fail(ByteSize(DataType::kFloat32, {width, depth}).status());
  if (!call.status().ok()) return "";
  const int64_t count = width * depth;
  return StrCat(IntsConstant("zero", {0}), IntsConstant("flat", {-1}),
                IntsConstant("count", {count}),
                IntsConstant("pads", {0, (block - (count + count % 2) % block) % block / 2}),
                IntsConstant("column", {-1, 1}), IntsConstant("by_block", {-1, block}),
                IntsConstant("matrix", {width, depth}),
                Substitute(R"(
      table = Constant<value = float[16] {$0}>() levels = CastLike(table, x0)
      shifts = Constant<value = uint8[2] {4, 0}>() low = Constant<value = uint8 {15}>()
      line = Reshape(x1, flat) padded = Pad(line, pads) bytes = Reshape(padded, column)
      shifted = BitShift<direction = "RIGHT">(bytes, shifts) nibbles = BitwiseAnd(shifted, low)
      codes = Cast<to = 6>(nibbles) shares = Gather(levels, codes) blocks = Reshape(shares, by_block)
      largest = Reshape(x2, column) scaled = Mul(blocks, largest) all = Reshape(scaled, flat)
      used = Slice(all, zero, count) rows = Reshape(used, matrix) b = $1(rows) y0 = MatMul(x0, b))",
                           kLevels[kind], call.Flag("transB", true) ? "Transpose" : "Identity"));
}

std::string DefineAsStandard(Call& call) {
  return StrCat("y0 = ", call.op_type().substr(call.op_type().rfind('.') + 1),
                "<inherit = 1>(x0, x1, x2)");
}

}  // namespace

std::span<const Definition> QuantizedDefinitions() {
  static constexpr Definition kRows[] = {
      {"QLinearConv", {8, 9}, {1, 1}, DefineQLinearConv},
      {"QLinearMatMul", {8, 8}, {1, 1}, DefineQLinearMatMul},
      {"com.microsoft.DequantizeLinear", {2, 3}, {1, 1}, DefineAsStandard},
      {"com.microsoft.DynamicQuantizeLSTM", {3, 12}, {0, 3}, DefineDynamicQuantizeLstm},
      {"com.microsoft.DynamicQuantizeMatMul", {3, 5}, {1, 1}, DefineDynamicQuantizeMatMul},
      {"com.microsoft.MatMulBnb4", {3, 3}, {1, 1}, DefineMatMulBnb4},
      {"com.microsoft.MatMulIntegerToFloat", {4, 7}, {1, 1}, DefineMatMulIntegerToFloat},
      {"com.microsoft.NhwcMaxPool", {1, 1}, {1, 1}, DefineNhwcMaxPool},
      {"com.microsoft.QAttention", {5, 9}, {1, 2}, DefineQAttention},
      {"com.microsoft.QEmbedLayerNormalization", {1, 18}, {1, 2}, DefineQEmbedLayerNormalization},
      {"com.microsoft.QGemm", {6, 9}, {1, 1}, DefineQGemm},
      {"com.microsoft.QLinearAdd", {2, 8}, {1, 1}, DefineQLinearBinary},
      {"com.microsoft.QLinearAveragePool", {2, 5}, {1, 1}, DefineQLinearUnary},
      {"com.microsoft.QLinearConcat", {5, kVariadic}, {1, 1}, DefineQLinearConcat},
      {"com.microsoft.QLinearConv", {8, 9}, {1, 1}, DefineQLinearConv},
      {"com.microsoft.QLinearGlobalAveragePool", {5, 5}, {1, 1}, DefineQLinearUnary},
      {"com.microsoft.QLinearLeakyRelu", {2, 5}, {1, 1}, DefineQLinearUnary},
      {"com.microsoft.QLinearMul", {2, 8}, {1, 1}, DefineQLinearBinary},
      {"com.microsoft.QLinearSigmoid", {2, 5}, {1, 1}, DefineQLinearUnary},
      {"com.microsoft.QLinearSoftmax", {2, 5}, {1, 1}, DefineQLinearUnary},
      {"com.microsoft.QLinearWhere", {9, 9}, {1, 1}, DefineQLinearWhere},
      {"com.microsoft.QuantizeLinear", {2, 3}, {1, 1}, DefineAsStandard},
  };
  return kRows;
}

}  // namespace tenon
