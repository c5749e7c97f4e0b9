#include "onnxruntime_test/optimizer/optimized.h"

namespace tenon::test {
namespace {

// Runs a graph without subgraphs, node by node, on one input.
std::vector<OrtValue> Interpret(Model model, const OrtValue& x) {
  const auto values = x.values<float>();
  model.values[model.graph.inputs[0]].constant =
      Constant::Of(Dims(x.shape()), std::vector<float>(values.begin(), values.end()));
  for (const Node& node : model.graph.nodes) {
    model.values[node.outputs[0]].constant = ValueOrThrow(EvaluateOnCpu(model, node, 1 << 20))[0];
  }
  std::vector<OrtValue> results;
  for (const ValueId id : model.graph.outputs) {
    const ConstantPtr& result = model.values[id].constant;
    results.push_back(MakeTensor(result->shape(), Elements(result)));
  }
  return results;
}

// Declares a random float initializer.
std::string Weights(std::string_view name, const Dims& shape, double low = -1) {
  const std::vector<double> values =
      Doubles(RandomTensor(DataType::kFloat32, shape, std::hash<std::string_view>()(name), low));
  return absl::StrCat(", float", shape.empty() ? "" : ToString(shape), " ", name, " = {",
                      absl::StrJoin(values, ","), "}");
}

struct Pattern {
  std::string nodes;
  Dims x = {2, 3, 4};
  std::string weights;
  std::string outputs = "y";
  int opset = 18;
};

std::string TextOf(const Pattern& pattern) {
  return absl::StrCat("<opset_import: [\"\": ", pattern.opset, "]> g (float[] x) => (",
                      pattern.outputs, R"() <
      float half = {0.5}, float one = {1}, float two = {2}, float three = {3}, int64 square = {2},
      float root2 = {1.4142135}, float half_root2 = {0.70710677}, float k = {0.7978846},
      float c = {0.044715}, float eps = {0.01}, int64[1] last = {-1}, float[1, 1, 1, 1] deep = {1})",
                      pattern.weights, "> {", pattern.nodes, "}");
}

// The operators that are left, once the fused graph has been seen to give the same results.
std::string Fused(const Pattern& pattern) {
  const Model plain = ValueOrThrow(Optimized(TextOf(pattern), kTypesOnly));
  const Model fused = ValueOrThrow(Optimized(TextOf(pattern), kEverything));
  const OrtValue x = RandomTensor(DataType::kFloat32, pattern.x, 1, -3, 3);
  const std::vector<OrtValue> expected = Interpret(plain, x);
  const std::vector<OrtValue> actual = Interpret(fused, x);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(Near(actual[i], expected[i], 1e-5, 1e-5)) << pattern.nodes;
  }
  return absl::StrJoin(fused.graph.nodes, " ",
                       [](std::string* out, const Node& node) { *out += node.op_type; });
}

const std::string kErf = "u = Div(x, root2) e = Erf(u) ";
const std::string kTanh = "q = Mul(p, c) r = Add(x, q) u = Mul(r, k) e = Tanh(u) ";
const std::string kGate = "s = Add(e, one) m = Mul(x, s) y = Mul(m, half) ";

TEST(Gelu, IsFoundInAnyGrouping) {
  for (const std::string& gate : {
           kErf,
           std::string("u = Mul(half_root2, x) e = Erf(u) "),
           "p = Pow(x, three) " + kTanh,
           "xx = Mul(x, x) p = Mul(x, xx) " + kTanh,
           std::string("a = Mul(c, x) b = Mul(a, x) d = Add(one, b) f = Mul(k, x) u = Mul(f, d) "
                       "e = Tanh(u) "),
       }) {
    for (const std::string& rest : {
             kGate,
             std::string("s = Add(one, e) m = Mul(x, half) y = Mul(m, s)"),
             std::string("s = Add(e, one) m = Mul(half, s) y = Mul(m, x)"),
             std::string("s = Add(e, one) m = Mul(s, x) y = Div(m, two)"),
             std::string("m = Mul(e, half) s = Add(m, half) y = Mul(x, s)"),
         }) {
      EXPECT_EQ(Fused({gate + rest}), "Gelu") << gate << rest;
      EXPECT_EQ(Fused({.nodes = gate + rest, .x = {}, .opset = 11}), "Gelu") << gate << rest;
    }
  }
}

TEST(Gelu, IsNotFoundInLookalikes) {
  EXPECT_EQ(Fused({"u = Div(x, two) e = Erf(u) " + kGate}), "Div Erf Add Mul Mul");
  EXPECT_EQ(Fused({"u = Div(root2, x) e = Erf(u) " + kGate}), "Div Erf Add Mul Mul");
  EXPECT_EQ(Fused({"u = Div(x, root2) e = Tanh(u) " + kGate}), "Div Tanh Add Mul Mul");
  EXPECT_EQ(Fused({"p = Pow(x, two) " + kTanh + kGate}), "Pow Mul Add Mul Tanh Add Mul Mul");
  EXPECT_EQ(Fused({kErf + "z = Abs(x) s = Add(e, one) m = Mul(z, s) y = Mul(m, half)"}),
            "Div Erf Abs Add Mul Mul");
}

TEST(Gelu, KeepsRanksAndSharedValues) {
  EXPECT_EQ(Fused({kErf + "s = Add(e, deep) m = Mul(x, s) y = Mul(m, half)"}),
            "Div Erf Add Mul Mul");
  EXPECT_EQ(Fused({.nodes = kErf + kGate, .outputs = "y, e"}), "Div Erf Add Mul Mul");
}

// Makes n from h.
const std::string kNormalize = R"(mean = ReduceMean(h, last) d = Sub(h, mean) sq = Pow(d, two)
    var = ReduceMean(sq, last) v = Add(var, eps) dev = Sqrt(v) n = Div(d, dev) )";
const std::string kAffine = "scaled = Mul(gamma, n) y = Add(scaled, beta)";
const std::string kParameters = Weights("gamma", {4}) + Weights("beta", {4}) + Weights("w", {4, 4});

TEST(LayerNorm, TakesItsParametersWhereTheRowLengthIsCertain) {
  const auto after = [](const std::string& nodes) {
    return Fused({.nodes = nodes + kNormalize + kAffine, .weights = kParameters});
  };
  EXPECT_EQ(after("t = MatMul(x, w) h = Add(x, t) "), "MatMul Add LayerNormalization");
  EXPECT_EQ(after("a = Abs(x) i = Cast<to = 7>(a) h = Gather(w, i) "),
            "Abs Cast Gather LayerNormalization");
  EXPECT_EQ(after("h = Abs(x) "), "Abs LayerNormalization Mul Add");
}

TEST(LayerNorm, StillBroadcastsRowsOfOneElement) {
  EXPECT_EQ(Fused({"h = Abs(x) " + kNormalize + kAffine, {3, 1}, kParameters}),
            "Abs LayerNormalization Mul Add");
  EXPECT_EQ(Fused({"h = MatMul(x, narrow) " + kNormalize + kAffine,
                   {3, 4},
                   kParameters + Weights("narrow", {4, 1})}),
            "MatMul LayerNormalization Mul Add");
}

TEST(LayerNorm, IsFoundInOtherSpellings) {
  EXPECT_EQ(Fused({.nodes = R"(mean = ReduceMean<axes = [-1]>(x) d = Sub(x, mean) d2 = Sub(x, mean)
                       sq = Mul(d2, d2) var = ReduceMean<axes = [-1]>(sq) v = Add(eps, var)
                       dev = Sqrt(v) inverse = Reciprocal(dev) y = Mul(inverse, d))",
                   .opset = 11}),
            "LayerNormalization");
  EXPECT_EQ(Fused({R"(mean = ReduceMean(x, last) d = Sub(x, mean) sq = Pow(d, square)
                      var = ReduceMean(sq, last) v = Add(var, eps) dev = Sqrt(v)
                      inverse = Div(one, dev) y = Mul(d, inverse))"}),
            "LayerNormalization");
}

TEST(LayerNorm, IsNotFoundInLookalikes) {
  for (const auto& [from, to] : std::map<std::string, std::string>{
           {"Sub(h, mean)", "Sub(mean, h)"},
           {"ReduceMean(h, last)", "ReduceMean(x, last)"},
           {"ReduceMean(sq, last)", "ReduceMean(sq)"},
           {"= ReduceMean(sq", "= ReduceMean<keepdims = 0>(sq"},
           {"Pow(d, two)", "Pow(h, two)"},
           {"Add(var, eps)", "Add(var, deep)"},
           {"Div(d, dev)", "Div(h, dev)"},
       }) {
    std::string nodes = "h = Abs(x) " + kNormalize;
    nodes.replace(nodes.find(from), from.size(), to);
    EXPECT_EQ(Fused({.nodes = nodes, .x = {4, 4}, .outputs = "n"}),
              "Abs ReduceMean Sub Pow ReduceMean Add Sqrt Div")
        << to;
  }
}

TEST(LayerNorm, KeepsPartsThatOthersRead) {
  EXPECT_EQ(Fused({.nodes = "h = MatMul(x, w) " + kNormalize + kAffine,
                   .weights = kParameters,
                   .outputs = "y, mean, scaled"}),
            "MatMul ReduceMean LayerNormalization Add");
}

std::string AfterMatMul(const std::string& nodes, const Dims& bias, const Dims& x = {2, 3, 4}) {
  return Fused({"t = MatMul(x, w) " + nodes, x, Weights("w", {4, 5}) + Weights("b", bias)});
}

TEST(MatMul, TakesABiasAndAnActivation) {
  for (const char* nodes : {
           "y = Add(b, t)",
           "y = Relu(t)",
           "h = Add(t, b) y = Relu(h)",
           "h = Add(t, b) y = Gelu<approximate = \"tanh\">(h)",
           R"(h = Add(t, b) u = Div(h, root2) e = Erf(u) s = Add(e, one) m = Mul(h, s)
              y = Mul(m, half))",
       }) {
    EXPECT_EQ(AfterMatMul(nodes, {5}), "tenon.FusedMatMul") << nodes;
    EXPECT_EQ(AfterMatMul(nodes, {}, {4}), "tenon.FusedMatMul") << nodes;
  }
}

TEST(MatMul, LeavesWhatIsNoBias) {
  EXPECT_EQ(AfterMatMul("y = Add(t, b)", {3, 1}), "MatMul Add");
  EXPECT_EQ(AfterMatMul("y = Add(t, b)", {1, 5}, {4}), "MatMul Add");
  EXPECT_EQ(AfterMatMul("y = Add(t, t)", {5}), "MatMul Add");
  EXPECT_EQ(AfterMatMul("h = Relu(t) y = Add(h, b)", {5}), "tenon.FusedMatMul Add");
  EXPECT_EQ(AfterMatMul("h = Add(t, b) r = Relu(h) y = Mul(r, h)", {5}),
            "tenon.FusedMatMul Relu Mul");
  EXPECT_EQ(Fused({"t = MatMul(x, w) y = Relu(t)", {3, 4}, Weights("w", {2, 4, 5})}),
            "MatMul Relu");
}

TEST(MatMul, FusesWithinAGraphButNotAcrossOne) {
  const auto listing = [](std::string_view outside, std::string_view inside) {
    return Listing(ValueOrThrow(Optimized(
        absl::StrCat("g (float[] x, bool c) => (y) <float[1, 1] w = {2}> {", outside,
                     " y = If(c) <else_branch = e () => (x) {}, then_branch = t () => (r) {",
                     inside, "}> }"),
        kEverything)));
  };
  EXPECT_EQ(listing("", "t = MatMul(x, w) r = Relu(t)"),
            "y = If(c) {r = tenon.FusedMatMul(x, w) -> r} {-> x} -> y");
  EXPECT_EQ(listing("t = MatMul(x, w)", "r = Relu(t)"),
            "t = MatMul(x, w); y = If(c) {r = Relu(t) -> r} {-> x} -> y");
  EXPECT_EQ(listing("t = MatMul(x, w) u = Relu(t)", "r = Add(t, u)"),
            "t = MatMul(x, w); u = Relu(t); y = If(c) {r = Add(t, u) -> r} {-> x} -> y");
}

Pattern Convolution(const std::string& nodes, const std::string& outputs = "y") {
  return {nodes,
          {2, 4, 5, 5},
          Weights("w", {3, 4, 3, 3}) + Weights("b", {3}) + Weights("gamma", {3}) +
              Weights("beta", {3}) + Weights("mean", {3}) + Weights("var", {3}, 0.5) +
              Weights("column", {3, 1, 1}) + Weights("batched", {1, 3, 1, 1}) +
              Weights("five", {1, 1, 3, 1, 1}),
          outputs};
}

const std::string kBatchNorm = " n = BatchNormalization<epsilon = 0.1>(t, gamma, beta, mean, var) ";

TEST(Conv, TakesAffineStepsAndRelu) {
  EXPECT_EQ(Fused(Convolution("t = Conv(x, w)" + kBatchNorm, "n")), "Conv");
  EXPECT_EQ(
      Fused(Convolution("t = Conv<pads = [1, 1, 1, 1]>(x, w, b)" + kBatchNorm +
                        "m = Mul(column, n) a = Add(m, batched) h = Mul(a, half) y = Relu(h)")),
      "tenon.FusedConv");
  EXPECT_EQ(Fused(Convolution("t = Conv(x, w, b) r = Relu(t) y = Mul(r, column)")),
            "tenon.FusedConv Mul");
}

TEST(Conv, LeavesWhatIsNotPerChannel) {
  EXPECT_EQ(Fused(Convolution("t = Conv(x, w) y = Add(t, b)")), "Conv Add");  // Along the width.
  EXPECT_EQ(Fused(Convolution("t = Conv(x, w) y = Mul(t, five)")), "Conv Mul");
  EXPECT_EQ(Fused(Convolution("t = Conv(x, w) zero = Sub(one, one) inf = Div(one, zero) "
                              "y = Mul(t, inf)")),
            "Conv Mul");
}

TEST(Conv, KeepsSharedOutputsAndWeights) {
  EXPECT_EQ(Fused(Convolution("t = Conv(x, w)" + kBatchNorm, "n, t")), "Conv BatchNormalization");
  EXPECT_EQ(Fused(Convolution("t = Conv(x, w)" + kBatchNorm + "u = Conv(x, w) y = Add(u, column)",
                              "n, y")),
            "Conv BatchNormalization Conv");
}

TEST(Conv, ScalesAnyRangeOfItsWeights) {
  const Model model =
      ValueOrThrow(Optimized(TextOf(Convolution("t = Conv(x, w)" + kBatchNorm, "n")), kEverything));
  const ConstantPtr& weights = model.values[model.graph.nodes[0].inputs[1]].constant;
  const std::vector<float> whole = Elements(weights);
  std::vector<float> part(50);
  ThrowIfError(weights->Read(31 * sizeof(float), std::as_writable_bytes(std::span(part))));
  EXPECT_THAT(part, testing::ElementsAreArray(&whole[31], part.size()));
}

}  // namespace
}  // namespace tenon::test
