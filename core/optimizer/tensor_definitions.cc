#include <string>

#include "absl/strings/substitute.h"
#include "core/optimizer/lowering.h"

namespace tenon {
namespace {

using absl::StrCat;
using absl::Substitute;

// A pointwise convolution gives what each input adds at each tap, and those are then summed in
// place.
std::string DefineConvTranspose(Call& call) {
  const int64_t groups = call.Int("group", 1);
  if (groups < 1) call.Fail(InvalidModel("group must be at least 1, not ", groups));
  return StrCat(IntsConstant("zero", {0}), IntsConstant("two", {2}),
                IntsConstant("by_group", {groups, -1, 0}), IntsConstant("flat", {0, 0, -1}),
                Substitute(R"(
      sizes = Shape(x1) matrix = Flatten(x1) stack = Unsqueeze(matrix, zero)
      grouped = Reshape(stack, by_group) turned = Transpose<perm = [0, 2, 1]>(grouped)
      rows = Flatten<axis = 2>(turned) filters = Unsqueeze(rows, two)
      line = Reshape(x0, flat) columns = Conv<group = $0>(line, filters)
      y0 = tenon.FoldTransposed<inherit = 1>(columns, x0, sizes, x2))",
                           groups));
}

std::string DefineDeformConv(Call& call) {
  return StrCat(IntsConstant("pointwise", {0, -1, 1}), Substitute(R"(
      sizes = Shape(x1) patches = tenon.DeformedPatches<inherit = 1>(x0, x2, x4, sizes)
      filters = Reshape(x1, pointwise) line = Conv<group = $0>(patches, filters, x3)
      front = Shape<end = 2>(line) back = Shape<start = 2>(x2) shape = Concat<axis = 0>(front, back)
      y0 = Reshape(line, shape))",
                                                                  call.Int("group", 1)));
}

std::string DefineHardmax(Call& call) {
  const bool flattens = call.opset() < 13;
  const int64_t axis = call.Int("axis", flattens ? 1 : -1);
  return StrCat(FloatLike("zero", 0, "x0"), FloatLike("one", 1, "x0"),
                Substitute(R"(
      x = $0(x0) best = ArgMax<axis = $1>(x) all = Shape(x) few = Shape(best) shape = Shape(x0)
      zeros = Expand(zero, all) ones = Expand(one, few)
      marked = ScatterElements<axis = $1>(zeros, best, ones) y0 = Reshape<allowzero = 1>(marked, shape))",
                           flattens ? StrCat("Flatten<axis = ", axis, ">") : "Identity",
                           flattens ? 1 : axis));
}

std::string DefineLpNormalization(Call& call) {
  const int64_t p = call.Int("p", 2);
  if (p != 1 && p != 2) call.Fail(InvalidModel("p must be 1 or 2, not ", p));
  return StrCat(IntsConstant("axes", {call.Int("axis", -1)}), FloatLike("zero", 0, "x0"),
                Substitute(R"(
      norm = ReduceL$0(x0, axes) unit = Div(x0, norm) is_zero = Equal(norm, zero)
      y0 = Where(is_zero, zero, unit))",
                           p));
}

// `pooling` makes `sums` of `powers`.
std::string LpPool(Call& call, std::string_view pooling) {
  const auto p = static_cast<float>(call.Int("p", 2));
  return StrCat(FloatLike("p", p, "x0"), FloatLike("root", 1 / p, "x0"),
                "magnitudes = Abs(x0) powers = Pow(magnitudes, p) ", pooling,
                " y0 = Pow(sums, root)");
}

std::string DefineLpPool(Call& call) {
  return LpPool(call, "sums = tenon.SumPool<inherit = 1>(powers)");
}

std::string DefineGlobalLpPool(Call& call) {
  return LpPool(call, R"(means = GlobalAveragePool(powers) plane = Shape<start = 2>(x0)
      size = ReduceProd<keepdims = 0>(plane) count = CastLike(size, x0) sums = Mul(means, count))");
}

// These two give as much as there could be, and the plan is cut where that is trimmed.

std::string DefineNonMaxSuppression(Call& /*call*/) {
  return StrCat(IntsConstant("zero", {0}), R"(
      padded, count = tenon.Suppress<inherit = 1>(x0, x1, x2, x3, x4) y0 = Slice(padded, zero, count))");
}

std::string DefineUnique(Call& call) {
  const std::optional<int64_t> axis = call.Find<int64_t>("axis");
  return StrCat(IntsConstant("zero", {0}), IntsConstant("flat", {-1}),
                Substitute(R"(
      x = $0 firsts, y2, counts, count = tenon.Distinct<axis = $1, inherit = 1>(x)
      y1 = Slice(firsts, zero, count) y3 = Slice(counts, zero, count) y0 = Gather<axis = $1>(x, y1))",
                           axis ? "Identity(x0)" : "Reshape(x0, flat)", axis.value_or(0)));
}

// ONNX's own body gives 1 with the complement of the probability.
std::string DefineBernoulli(Call& call) {
  return Substitute(R"(
      uniform = RandomUniformLike<dtype = 11, inherit = 1>(x0) chance = Cast<to = 11>(x0)
      hit = Less(uniform, chance) y0 = Cast<to = $0>(hit))",
                    call.Int("dtype", call.type_number(0)));
}

// The largest of the log probabilities plus Gumbel noise.
std::string DefineMultinomial(Call& call) {
  return StrCat(IntsConstant("second", {1}),
                IntsConstant("samples", {1, call.Int("sample_size", 1), 1}),
                Substitute(R"(
      wide = Cast<to = 11>(x0) row = Unsqueeze(wide, second) rows = Expand(row, samples)
      uniform = RandomUniformLike<dtype = 11, inherit = 1>(rows) log = Log(uniform) exponential = Neg(log)
      noise = Log(exponential) scores = Sub(rows, noise) best = ArgMax<axis = 2, keepdims = 0>(scores)
      y0 = Cast<to = $0>(best))",
                           call.Int("dtype", static_cast<int64_t>(DataType::kInt32))));
}

// What ONNX Runtime's optimiser fuses into a product, as a node that makes y0 of `linear`.
std::string Activation(Call& call, const std::vector<float>& parameters) {
  const auto name = call.Require<std::string>("activation");
  const auto parameter = [&](std::string_view constant, size_t i) {
    if (i >= parameters.size()) call.Fail(InvalidModel("activation ", name, " lacks a parameter"));
    return FloatLike(constant, i < parameters.size() ? parameters[i] : 0, "linear");
  };
  if (name == "Relu" || name == "Tanh" || name == "Sigmoid")
    return StrCat("y0 = ", name, "(linear)");
  if (name == "LeakyRelu") return StrCat(parameter("slope", 0), "y0 = PRelu(linear, slope)");
  if (name == "Clip")
    return StrCat(parameter("low", 0), parameter("high", 1), "y0 = Clip(linear, low, high)");
  if (name != "HardSigmoid")
    call.Fail(NotImplemented("activation \"", name, "\" is not supported"));
  return StrCat(parameter("alpha", 0), parameter("beta", 1),
                "scaled = Mul(linear, alpha) shifted = Add(scaled, beta) y0 = HardSigmoid<alpha = "
                "1.0, beta = 0.0>(shifted)");
}

std::string DefineFusedConv(Call& call) {
  return StrCat("convolved = Conv<inherit = 1>(x0, x1, x2) linear = ",
                call.has_input(3) ? "Add(convolved, x3) " : "Identity(convolved) ",
                Activation(call, call.List<float>("activation_params")));
}

std::string DefineFusedGemm(Call& call) {
  const bool is_leaky = call.String("activation", "") == "LeakyRelu";
  return StrCat("linear = Gemm<inherit = 1>(x0, x1, x2) ",
                Activation(call, {call.Float("activation_alpha", is_leaky ? 0.01F : 0.2F),
                                  call.Float("activation_beta", 0.5F)}));
}

std::string DefineFusedMatMul(Call& call) {
  const auto factor = [&](std::string_view name, std::string_view input) {
    const bool moves = call.Flag(StrCat("transBatch", name), false);
    const bool turns = call.Flag(StrCat("trans", name), false);
    if (!moves && !turns) return StrCat(name, " = Identity(", input, ") ");
    return Substitute(R"($0 = tenon.Relabel<from = "$1", to = "$2">($3) )", name,
                      moves ? "i.j" : ".ij", turns ? ".ji" : ".ij", input);
  };
  return StrCat(factor("A", "x0"), factor("B", "x1"),
                FloatLike("alpha", call.Float("alpha", 1), "x0"),
                "product = MatMul(A, B) y0 = Mul(product, alpha)");
}

}  // namespace

std::span<const Definition> TensorDefinitions() {
  static constexpr Definition kRows[] = {
      {"Bernoulli", {1, 1}, {1, 1}, DefineBernoulli},
      {"ConvTranspose", {2, 3}, {1, 1}, DefineConvTranspose},
      {"DeformConv", {3, 5}, {1, 1}, DefineDeformConv},
      {"Einsum", {1, kVariadic}, {1, 1}, DefineEinsum},
      {"GlobalLpPool", {1, 1}, {1, 1}, DefineGlobalLpPool},
      {"Hardmax", {1, 1}, {1, 1}, DefineHardmax},
      {"LpNormalization", {1, 1}, {1, 1}, DefineLpNormalization},
      {"LpPool", {1, 1}, {1, 1}, DefineLpPool},
      {"Multinomial", {1, 1}, {1, 1}, DefineMultinomial},
      {"NonMaxSuppression", {2, 5}, {1, 1}, DefineNonMaxSuppression},
      {"Unique", {1, 1}, {1, 4}, DefineUnique},
      {"com.microsoft.FusedConv", {2, 4}, {1, 1}, DefineFusedConv},
      {"com.microsoft.FusedGemm", {2, 3}, {1, 1}, DefineFusedGemm},
      {"com.microsoft.FusedMatMul", {2, 2}, {1, 1}, DefineFusedMatMul},
  };
  return kRows;
}

}  // namespace tenon
