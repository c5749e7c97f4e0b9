#include "onnxruntime_test/optimizer/trial.h"

namespace tenon::test {
namespace {

// `a` is a convolution of 16 channels, of an input [2,3,9,8].
Outcome AfterConv(const std::string& nodes, const std::string& outputs = "y") {
  return Try(
      {.nodes = "a = Conv <pads = [1,1,1,1]> (x, w) " + nodes,
       .inputs = {{"x", {2, 3, 9, 8}}},
       .outputs = outputs,
       .constants = RandomWeights("w", {16, 3, 3, 3}) + RandomWeights("point", {16, 16, 1, 1}) +
                    RandomWeights("deep", {16, 1, 3, 3}) + RandomWeights("halves", {16, 8, 1, 1}) +
                    RandomWeights("each", {16, 1, 1}) + RandomWeights("row", {8}) +
                    RandomWeights("vector", {16}) +
                    R"(, float[4] scales = {1, 1, 2, 1.5}, int64[2] space = {-1, 2},
                           int64[8] pads = {0, 1, 2, 0, 0, 0, 1, 3})"});
}

// Between the Transposes at both ends.
auto StaysChannelsLast(const std::string& steps) { return RanAs(steps + " Transpose Transpose"); }

TEST(ChannelsLast, StaysThroughAChainOfConvolutions) {
  EXPECT_THAT(AfterConv("b = Conv <group = 16> (a, deep)  y = Conv (b, point)"),
              StaysChannelsLast("ChannelsLastConv ChannelsLastConv ChannelsLastConv"));
  EXPECT_THAT(AfterConv("b = Conv (a, point)  s = Add (b, a)  y = Relu (s)"),
              StaysChannelsLast("ChannelsLastConv ChannelsLastConv"));
}

TEST(ChannelsLast, TakesAPoolIntoAConvolutionThatServesNothingElse) {
  const std::string pool = "p = MaxPool <kernel_shape = [3,3], pads = [1,1,1,1]> (a) ";
  EXPECT_THAT(AfterConv(pool, "p"), StaysChannelsLast("ChannelsLastConvMaxPool"));
  EXPECT_THAT(AfterConv(pool + "y = Mul (p, a)"),
              StaysChannelsLast("ChannelsLastConv ChannelsLastMaxPool Mul"));
  EXPECT_THAT(AfterConv("y = AveragePool <kernel_shape = [2,3]> (a)"),
              StaysChannelsLast("ChannelsLastAveragePool ChannelsLastConv"));
}

TEST(ChannelsLast, StaysThroughOperatorsThatNameAxes) {
  EXPECT_THAT(
      AfterConv("p, q = Split <axis = -3, num_outputs = 2> (a)  y = Concat <axis = 3> (q, p)"),
      StaysChannelsLast("ChannelsLastConv Concat Split"));
  EXPECT_THAT(AfterConv(R"(y = Resize <mode = "linear"> (a, "", scales))"),
              StaysChannelsLast("ChannelsLastConv Resize"));
  EXPECT_THAT(AfterConv("y = Pad (a, pads)"), StaysChannelsLast("ChannelsLastConv Pad"));
  EXPECT_THAT(AfterConv("s = Slice (a, i1, i4, i2)  y = Conv (s, point)"),
              StaysChannelsLast("ChannelsLastConv ChannelsLastConv Slice"));
  EXPECT_THAT(AfterConv("y = ReduceMean <keepdims = 0> (a, space)"),
              RanAs("ChannelsLastConv ReduceMean Transpose"));
  EXPECT_THAT(AfterConv("y = Transpose <perm = [0,2,3,1]> (a)"),
              RanAs("ChannelsLastConv Transpose"));
}

TEST(ChannelsLast, StaysThroughGatesAndNorms) {
  EXPECT_THAT(AfterConv("m = GlobalAveragePool (a)  g = Add (m, each)  y = Mul (a, g)"),
              StaysChannelsLast("Add ChannelsLastConv Mul ReduceMean"));
  EXPECT_THAT(AfterConv(R"(v = Abs (vector)  t = Tanh (a)
                           n = BatchNormalization (t, vector, vector, vector, v)  y = Relu (n))"),
              StaysChannelsLast("ChannelsLastConv ChannelsLastConv Tanh"));
}

TEST(ChannelsLast, EndsAtWhatNeedsPlanes) {
  EXPECT_THAT(AfterConv("y = Add (a, row)"),
              RanAs("Add ChannelsLastConv Transpose"));  // Of a view.
  EXPECT_THAT(AfterConv("y = Conv <group = 2> (a, halves)"),
              StaysChannelsLast("ChannelsLastConv Conv"));
  EXPECT_THAT(AfterConv("y = ReduceMax <noop_with_empty_axes = 1> (a)"),
              StaysChannelsLast("ChannelsLastConv ReduceMax"));
  EXPECT_THAT(AfterConv("y, at = MaxPool <kernel_shape = [2,2]> (a)", "y, at"),
              StaysChannelsLast("ChannelsLastConv MaxPool"));
  EXPECT_THAT(AfterConv("y = Neg (x)", "a, y"), StaysChannelsLast("ChannelsLastConv Neg"));
}

TEST(ChannelsLast, AResidualOfAnotherShapeFallsBack) {
  for (const Dims& shape : {Dims{1, 16, 1, 1}, Dims{16, 1, 1}}) {
    EXPECT_TRUE(Try({.nodes = "r = Relu (z)  a = Conv (x, w)  y = Add (a, r)",
                     .inputs = {{"x", {1, 3, 4, 5}}, {"z", shape}},
                     .constants = RandomWeights("w", {16, 3, 1, 1})})
                    .fell_back);
  }
}

// Products of `x` by 4-bit weights, named by the letters of `outputs`.
Outcome Products(const std::string& names, const std::string& rest, const std::string& outputs) {
  Trial trial = {.inputs = {{"x", {2, 5, 32}}}, .outputs = outputs};
  for (const char letter : names) {
    const std::string name(1, letter);
    const OrtValue bytes = RandomTensor(DataType::kUint8, {3, 1, 16}, letter, 0, 256);
    absl::StrAppend(&trial.constants, ", uint8[3,1,16] ", name, "_bits = {",
                    absl::StrJoin(Doubles(bytes), ","), "}", RandomWeights(name + "_scales", {3}));
    absl::StrAppend(&trial.nodes, name, " = com.microsoft.MatMulNBits <K = 32, N = 3, bits = 4, ",
                    "block_size = 32> (x, ", name, "_bits, ", name, "_scales) ");
  }
  trial.nodes += rest;
  return Try(trial);
}

TEST(ProductsAbreast, JoinsUpToThreeOfOneInput) {
  EXPECT_THAT(Products("qkv", "d = Sub (q, k)  y = Max (d, v)", "y"),
              RanAs("MatMulNBitsAbreast Max Sub"));
  EXPECT_THAT(Products("pqkv", "y = Concat <axis = 0> (p, q, k, v)", "y"),
              RanAs("Concat MatMulNBits MatMulNBitsAbreast"));
}

TEST(ProductsAbreast, LeavesAnOutputThatARequestMayNotWant) {
  EXPECT_THAT(Products("qk", "y = Neg (q)", "y, k"), RanAs("MatMulNBits MatMulNBits Neg"));
}

}  // namespace
}  // namespace tenon::test
