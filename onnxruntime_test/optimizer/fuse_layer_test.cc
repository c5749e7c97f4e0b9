// The fusions of a transformer's layer, but for attention.
#include "onnxruntime_test/optimizer/trial.h"

namespace tenon::test {
namespace {

// Makes `y` from `x`, with a weight for each of eight elements.
std::string RmsNorm(const std::string& x, const std::string& y) {
  return absl::StrReplaceAll(R"( #w = Cast<to = 1>(@) #s = Pow(#w, two) #m = ReduceMean(#s, last)
      #v = Add(#m, eps) #d = Sqrt(#v) #r = Div(one, #d) #n = Mul(#w, #r) #c = Cast<to = $T>(#n)
      #g = Cast<to = $T>(gamma_#) # = Mul(#g, #c) )",
                             {{"@", x}, {"#", y}});
}

TEST(RmsNorm, IsFoundInAnySpelling) {
  for (const char* quotient :
       {"d = Sqrt(v) n = Div(x, d)", "d = Sqrt(v) r = Reciprocal(d) n = Mul(r, x)",
        "power = Neg(half) r = Pow(v, power) n = Mul(x, r)"}) {
    EXPECT_THAT(Try({.nodes = absl::StrCat("s = Mul(x, x) m = ReduceMean(s, last) v = Add(eps, m) ",
                                           quotient, " y = Mul(n, gamma)"),
                     .inputs = {{"x", {2, 3, 8}}},
                     .constants = RandomWeights("gamma", {8})}),
                RanAs("RMSNormalization"));
  }
}

TEST(RmsNorm, TakesItsCastsAndChecksTheRowLength) {
  for (const DataType type : kFloatTypes) {
    Trial trial = {.nodes = RmsNorm("x", "y"),
                   .inputs = {{"x", {2, 3, 8}}},
                   .constants = RandomWeights("gamma_y", {8}),
                   .type = type};
    EXPECT_THAT(Try(trial), RanAs("RMSNormalization"));
    trial.inputs[0].second = {2, 3, 1};
    EXPECT_TRUE(Try(trial).fell_back);
  }
}

TEST(RmsNorm, IsNotFoundInLookalikes) {
  const auto steps = [](const std::string& variance) {
    return Try({.nodes = variance + " v = Add(m, eps) d = Sqrt(v) y = Div(x, d)",
                .inputs = {{"x", {3, 3}}, {"z", {3, 3}}}})
        .steps;
  };
  EXPECT_EQ(steps("s = Mul(z, z) m = ReduceMean(s, last)"), "Add Div Mul ReduceMean Sqrt");
  EXPECT_EQ(steps("s = Mul(x, x) m = ReduceMean(s, i0)"), "Add Div Mul ReduceMean Sqrt");
}

TEST(LayerNorm, TakesNoParameterOnceItHasABias) {
  for (const std::string op : {"Mul", "Add"}) {
    EXPECT_THAT(Try({.nodes = "n = LayerNormalization(x, one, beta) y = " + op + "(n, gamma)",
                     .inputs = {{"x", {2, 3, 8}}},
                     .constants = RandomWeights("gamma", {8}) + RandomWeights("beta", {8})}),
                RanAs(op == "Add" ? "Add LayerNormalization" : "LayerNormalization Mul"));
  }
}

TEST(NarrowFloats, GetLayerNormAndGeluToo) {
  for (const DataType type : kFloatTypes) {
    EXPECT_THAT(Try({.nodes = R"(w = Cast<to = 1>(x) mean = ReduceMean(w, last) d = Sub(w, mean)
        s = Pow(d, two) m = ReduceMean(s, last) v = Add(m, eps) r = Sqrt(v) n = Div(d, r)
        c = Cast<to = $T>(n) g = Cast<to = $T>(gamma) b = Cast<to = $T>(beta) u = Mul(c, g)
        h = Add(u, b) root = Sqrt(two) k = Cast<to = $T>(root) k1 = Cast<to = $T>(one)
        k2 = Cast<to = $T>(half) a = Div(h, k) e = Erf(a) f = Add(e, k1) p = Mul(h, f)
        y = Mul(p, k2))",
                     .inputs = {{"x", {2, 3, 8}}},
                     .constants = RandomWeights("gamma", {8}) + RandomWeights("beta", {8}),
                     .type = type}),
                RanAs("Gelu LayerNormalization"));
  }
}

TEST(GatedSilu, JoinsTwoProjectionsOfOneValue) {
  Trial trial = {.nodes = R"(a = Cast<to = $T>(w1) b = Cast<to = $T>(w2) g = MatMul(x, a)
                     s = Sigmoid(g) f = Mul(s, g) u = MatMul(x, b) y = Mul(u, f))",
                 .inputs = {{"x", {2, 3, 4}}},
                 .constants = RandomWeights("w1", {4, 8}) + RandomWeights("w2", {4, 8})};
  for (const DataType type : kFloatTypes) {
    trial.type = type;
    EXPECT_THAT(Try(trial), RanAs("GatedSilu MatMul MatMul"));
  }
  trial.outputs = "y, f";
  EXPECT_THAT(Try(trial), Refused("something else reads the SiLU"));
  trial.outputs = "y";
  trial.constants = RandomWeights("w1", {4, 8}) + RandomWeights("w2", {4, 1});
  EXPECT_THAT(Try(trial), Refused("not like projections of one value"));
}

TEST(GatedSilu, FallsBackWhereTheFactorsBroadcast) {
  EXPECT_TRUE(Try({.nodes = R"(g = Slice(x, i0, i4, last) u = Slice(x, i4, end, last)
                       s = Sigmoid(g) f = Mul(g, s) y = Mul(f, u))",
                   .inputs = {{"x", {2, 5}}}})
                  .fell_back);
}

Trial Residual(const std::string& branch) {
  return {.nodes = RmsNorm("x", "n") + branch + " y = Add(b, x)" + RmsNorm("y", "z"),
          .inputs = {{"x", {2, 3, 8}}},
          .outputs = "y, z",
          .constants = RandomWeights("gamma_n", {8}) + RandomWeights("gamma_z", {8}) +
                       RandomWeights("w", {8, 8}) + RandomWeights("bias", {8})};
}

TEST(Residual, IsAddedByTheMatMul) {
  for (const char* branch : {"b = MatMul(n, w)", "p = MatMul(n, w) b = Add(p, bias)"}) {
    EXPECT_THAT(Try(Residual(branch)), RanAs("FusedMatMul RMSNormalization RMSNormalization"));
  }
  EXPECT_TRUE(Try(Residual("first = Slice(n, i0, i1, i1) b = MatMul(first, w)")).fell_back);
}

TEST(Residual, IsElseAddedByTheNorm) {
  for (const DataType type : kFloatTypes) {
    for (const char* outputs : {"y, z", "z"}) {
      Trial trial = Residual("b = Neg(n)");
      trial.outputs = outputs;
      trial.type = type;
      EXPECT_THAT(Try(trial), RanAs("Neg RMSNormalization SkipSimplifiedLayerNormalization"));
    }
  }
  Trial layer = Residual("");
  layer.nodes = R"(n = LayerNormalization(x, gamma_n) b = Tanh(n) y = Add(n, b)
      z = LayerNormalization<epsilon = 0.1>(y, gamma_z, bias))";
  EXPECT_THAT(Try(layer), RanAs("LayerNormalization SkipLayerNormalization Tanh"));
  EXPECT_TRUE(Try(Residual("b = Slice(n, i0, i1, i1)")).fell_back);
}

TEST(Residual, IsNotGuessedOfASumThatBroadcasts) {
  EXPECT_THAT(Try(Residual("pooled = ReduceMean(n, i1) b = MatMul(pooled, w)")),
              RanAs("Add MatMul RMSNormalization RMSNormalization ReduceMean"));
}

TEST(Residual, IsAddedByAConvolution) {
  const auto block = [](const std::string& branch, const char* outputs = "y") {
    return Try(
        {.nodes = "c = Conv(x, w) a = Relu(c) " + branch + " s = Add(a, b) y = Relu(s)",
         .inputs = {{"x", {2, 3, 2, 2}}},
         .outputs = outputs,
         .constants = RandomWeights("w", {3, 3, 1, 1}) + RandomWeights("all", {3, 3, 2, 2})});
  };
  EXPECT_THAT(block("b = Conv(a, w)"), RanAs("FusedConv FusedConv"));
  EXPECT_THAT(block("b = Conv(a, w)", "y, s"), RanAs("FusedConv FusedConv Relu"));
  EXPECT_THAT(block("p = GlobalAveragePool(a) b = Conv(p, w)"),
              RanAs("Add Conv FusedConv GlobalAveragePool Relu"));
  EXPECT_TRUE(block("b = Conv(a, all)").fell_back);
}

// Each makes # from @.
const std::string kHalves = "#a = Slice(@, i0, i4, last) #b = Slice(@, i4, end, last) ";
const std::string kEvenAndOdd = "#a = Slice(@, i0, end, i3, i2) #b = Slice(@, i1, end, i3, i2) ";
const std::string kJoin = "#j = Concat<axis = -1>(#x, #y) ";
const std::string kInterleave = R"(#x1 = Unsqueeze(#x, last) #y1 = Unsqueeze(#y, last)
    #xy = Concat<axis = -1>(#x1, #y1) #j = Reshape(#xy, heads) )";

std::string BySum(const std::string& cut, const std::string& join) {
  return cut + "#x = Neg(#b) #y = Identity(#a) " + join +
         "#p = Mul(@, cos) #q = Mul(sin, #j) # = Add(#p, #q) ";
}

std::string ByStrands(const std::string& cut, const std::string& join) {
  return cut + R"(#ac = Mul(#a, cos) #bs = Mul(sin, #b) #x = Sub(#ac, #bs) #as = Mul(#a, sin)
      #bc = Mul(cos, #b) #y = Add(#as, #bc) )" +
         join + "# = Identity(#j) ";
}

std::string Applied(const std::string& nodes, const std::string& from, const std::string& to) {
  return absl::StrReplaceAll(nodes, {{"@", from}, {"#", to}});
}

Trial Rotated(const std::string& nodes, int64_t table_width, int64_t head_size = 8) {
  return {.nodes = Applied(nodes, "q", "rq") + Applied(nodes, "k", "rk"),
          .inputs = {{"q", {2, 4, 3, head_size}},
                     {"k", {2, 2, 3, head_size}},
                     {"cos", {2, 1, 3, table_width}},
                     {"sin", {2, 1, 3, table_width}}},
          .outputs = "rq, rk",
          .constants = ", int64[4] heads = {0, 0, 0, -1}, int64[1] i8 = {8}"};
}

TEST(Rotary, IsOneStepForQueriesAndKeysInAnySpelling) {
  const std::string split = "#a, #b = Split<axis = -1, num_outputs = 2>(@) ";
  for (Trial trial :
       {Rotated(BySum(kHalves, kJoin), 8), Rotated(BySum(split, kJoin), 8),
        Rotated(BySum(kEvenAndOdd, kInterleave), 8), Rotated(ByStrands(kHalves, kJoin), 4),
        Rotated(ByStrands(kEvenAndOdd, kInterleave), 4)}) {
    for (const DataType type : kFloatTypes) {
      trial.type = type;
      EXPECT_THAT(Try(trial), RanAs("Rotary")) << trial.nodes;
    }
  }
}

TEST(Rotary, PassesTheRestOfAHead) {
  const std::string nodes = "#f = Slice(@, i0, i8, last) #rest = Slice(@, i8, end, last) " +
                            Applied(BySum(kHalves, kJoin), "#f", "#r") +
                            "# = Concat<axis = -1>(#r, #rest) ";
  EXPECT_THAT(Try(Rotated(nodes, 8, 13)), RanAs("Rotary"));
  // The rest overlaps the front.
  EXPECT_TRUE(Try(Rotated(absl::StrReplaceAll(nodes, {{"i8, end", "i4, end"}}), 8, 13)).fell_back);
}

TEST(Rotary, TakesTheNormOfEachHead) {
  const std::string turned =
      "#t = Transpose<perm = [0, 2, 1, 3]>(#n) " + Applied(BySum(kHalves, kJoin), "#t", "#");
  for (const std::string& norm :
       {RmsNorm("@", "#n"), std::string("#n = LayerNormalization(@, gamma_#n, beta_#) ")}) {
    Trial trial = Rotated(norm + turned, 8);
    trial.inputs[0].second = {2, 3, 4, 8};
    trial.inputs[1].second = {2, 3, 2, 8};
    for (const char* name : {"gamma_rqn", "gamma_rkn", "beta_rq", "beta_rk"}) {
      trial.constants += RandomWeights(name, {8});
    }
    EXPECT_THAT(Try(trial), RanAs("Rotary"));
    trial.outputs += ", rkn";
    EXPECT_THAT(Try(trial), Refused("something else reads the normalized heads"));
  }
}

TEST(Rotary, StaysApartWhereTheFirstIsReadBeforeTheSecond) {
  Trial trial = Rotated("", 8);
  trial.nodes = Applied(BySum(kHalves, kJoin), "q", "rq") + "z = Neg(rq) " +
                Applied(BySum(kHalves, kJoin), "z", "rk");
  EXPECT_THAT(Try(trial), RanAs("Neg Rotary Rotary"));
}

TEST(Rotary, IsToldFromLookalikes) {
  EXPECT_THAT(Try(Rotated(BySum(kEvenAndOdd, kJoin), 8)), Refused("joined in another order"));
  // Unequal parts, and tables that broadcast along the head.
  EXPECT_TRUE(Try(Rotated(BySum(kHalves, kJoin), 6, 6)).fell_back);
  EXPECT_TRUE(Try(Rotated(ByStrands(kHalves, kJoin), 1)).fell_back);
}

absl::Status Guard(const std::vector<std::string>& patterns, const std::vector<Dims>& shapes) {
  NodeCase node = {.op_type = "tenon.Guard", .attributes = {{"shapes", patterns}}, .opset = 1};
  for (const Dims& shape : shapes) node.inputs.push_back(RandomFloats(shape, 1));
  const absl::StatusOr<std::vector<OrtValue>> results = RunNode(node);
  if (results.ok()) {
    EXPECT_TRUE(Identical((*results)[0], node.inputs[0]));
  }
  return results.status();
}

TEST(Guard, PassesItsInputOrSaysWhatDiffers) {
  EXPECT_TRUE(Guard({"...,2h", "...,h", "*,h,1", ""}, {{5, 6}, {5, 3}, {4, 4, 3, 1}, {}}).ok());
  const absl::Status status = Guard({"Gn", "G,n"}, {{5}, {2, 3}});
  EXPECT_TRUE(absl::IsFailedPrecondition(status));
  EXPECT_THAT(status, FailsWith("input 0 is not as assumed: [Gn] is [5], where [G,n] is [2,3]"));
  EXPECT_THAT(Guard({"...,a", "...,b"}, {{5, 6}, {4, 3}}), FailsWith("input 0 is not"));
  EXPECT_THAT(Guard({"*", "a,b"}, {{5}, {1, 2, 3}}), FailsWith("input 1 is not"));
  EXPECT_THAT(Guard({"*,a,b"}, {{5}}), FailsWith("input 0 is not"));
  EXPECT_THAT(Guard({"a,,b"}, {{5}}), FailsWith("no pattern of a shape"));
  EXPECT_THAT(Guard({"a"}, {{5}, {5}}), FailsWith("has 2 inputs but 1 shapes"));
}

}  // namespace
}  // namespace tenon::test
