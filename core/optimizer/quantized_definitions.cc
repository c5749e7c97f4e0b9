// Operators on quantised tensors. Products are of integers, and the rest is computed in float.
#include <string>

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

// In the QDQ form, so that one fusion serves both. A scale may serve all filters though each has a
// zero point, or the other way round.
std::string DefineQLinearConv(Call& call) {
  return StrCat(R"(count = Shape<end = 1>(x3) scales = Expand(x4, count) zeros = Expand(x5, count)
                   w = DequantizeLinear<axis = 0>(x3, scales, zeros)
                   x = DequantizeLinear(x0, x1, x2) )",
                call.has_input(8) ? R"(step = Mul(x1, x4) whole = Cast<to = 1>(x8)
                                       bias = Mul(whole, step) real = Conv<inherit = 1>(x, w, bias))"
                                  : "real = Conv<inherit = 1>(x, w)",
                " y0 = QuantizeLinear(real, x6, x7)");
}

std::string Quantize(Call& call, std::string_view real, int scale) {
  return Substitute(" y0 = QuantizeLinear<output_dtype = $0>($1, x$2, x$3)", call.type_number(0),
                    real, scale, scale + 1);
}

// "com.microsoft.QLinearAdd" gives "Add".
std::string_view FloatForm(Call& call) {
  return call.op_type().substr(std::string_view("com.microsoft.QLinear").size());
}

std::string DefineQLinearBinary(Call& call) {
  return StrCat("a = DequantizeLinear(x0, x1, x2) b = DequantizeLinear(x3, x4, x5) real = ",
                FloatForm(call), "(a, b)", Quantize(call, "real", 6));
}

std::string DefineQLinearUnary(Call& call) {
  if (call.Flag("channels_last", false))
    call.Fail(NotImplemented("channels_last is not supported"));
  const bool flattens = FloatForm(call) == "Softmax" && call.Int("opset", 13) < 13;
  const std::string middle = flattens ? Substitute(
                                            "flat = Flatten<axis = $0>(x) rows = Softmax(flat) "
                                            "shape = Shape(x) real = Reshape(rows, shape)",
                                            call.Int("axis", 1))
                                      : StrCat("real = ", FloatForm(call), "<inherit = 1>(x)");
  return StrCat("x = DequantizeLinear(x0, x1, x2) ", middle, Quantize(call, "real", 3));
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
      {"com.microsoft.DynamicQuantizeMatMul", {3, 5}, {1, 1}, DefineDynamicQuantizeMatMul},
      {"com.microsoft.MatMulIntegerToFloat", {4, 7}, {1, 1}, DefineMatMulIntegerToFloat},
      {"com.microsoft.QGemm", {6, 9}, {1, 1}, DefineQGemm},
      {"com.microsoft.QLinearAdd", {2, 8}, {1, 1}, DefineQLinearBinary},
      {"com.microsoft.QLinearAveragePool", {2, 5}, {1, 1}, DefineQLinearUnary},
      {"com.microsoft.QLinearConcat", {5, kVariadic}, {1, 1}, DefineQLinearConcat},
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
