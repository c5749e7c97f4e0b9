#include "onnxruntime_test/optimizer/optimized.h"

namespace tenon::test {
namespace {

using testing::Each;
using testing::ElementsAre;

Model Fold(std::string_view text) { return ValueOrThrow(Optimized(text, kFolding)); }

TEST(Folding, ComputesChainsAndFreesTheirParts) {
  const Model model = Fold(R"(g (float[2] x) => (y, right) <float[4] w = {1, 2, 3, 4}> {
      negated = Neg(w)
      left, right = Split<num_outputs = 2>(negated)
      y = Add(x, left) })");
  EXPECT_EQ(Listing(model), "y = Add(x, left) -> y, right");
  EXPECT_THAT(Elements(Named(model, "left").constant), ElementsAre(-1, -2));
  EXPECT_THAT(Elements(Named(model, "right").constant), ElementsAre(-3, -4));
  EXPECT_EQ(Named(model, "w").constant, nullptr);
  EXPECT_EQ(Named(model, "negated").constant, nullptr);
}

TEST(Folding, HandlesPackedWeightsEmptyTensorsAndOmittedArguments) {
  const Model model = Fold(R"(g () => (product, nothing, inverse)
      <float[1, 2] a = {1, 2}, float[2, 2] b = {3, 4, 5, 6}, int64[1] zero = {0}> {
        product = MatMul(a, b)
        nothing = Slice(b, zero, zero, "")
        unused, "", inverse = LayerNormalization<epsilon = 0.0>(b, a) })");
  EXPECT_THAT(Elements(Named(model, "product").constant), ElementsAre(13, 16));
  EXPECT_EQ(Named(model, "nothing").constant->shape(), (Dims{0, 2}));
  EXPECT_THAT(Elements(Named(model, "inverse").constant), ElementsAre(2, 2));
}

TEST(Folding, LeavesDefaultsSequencesAndFailures) {
  EXPECT_EQ(Listing(Fold("g (float w = {1}) => (y) { y = Neg(w) }")), "y = Neg(w) -> y");
  EXPECT_EQ(Listing(Fold("g () => (y) <float w = {1}> { y = SequenceConstruct(w) }")),
            "y = SequenceConstruct(w) -> y");
  EXPECT_EQ(Listing(Fold(R"(g () => (y, z) <float[2] w = {1, 2}, int64[1] k = {5}> {
                y = Gather(w, k) z = Reshape(w, k) })")),
            "y = Gather(w, k); z = Reshape(w, k) -> y, z");
}

TEST(Folding, StopsAtItsLimits) {
  const auto expand = [](size_t bytes) {
    return Listing(Fold(absl::StrCat("g () => (y) <uint8 w = {1}, int64[1] n = {", bytes,
                                     "}> { y = Expand(w, n) }")));
  };
  EXPECT_EQ(expand(kMaxFoldedBytes / 2), "-> y");
  EXPECT_EQ(expand(kMaxFoldedBytes + 1), "y = Expand(w, n) -> y");

  // Each step reads and makes a quarter of what one node may.
  const size_t foldable = kMaxFoldedBytesPerModel / (kMaxFoldedBytes / 2);
  std::string text = absl::StrCat("g () => (v", foldable + 3, ") <int64[1] n = {",
                                  kMaxFoldedBytes / 16, "}> { v0 = ConstantOfShape(n)");
  for (size_t i = 0; i < foldable + 3; ++i) absl::StrAppend(&text, " v", i + 1, " = Neg(v", i, ")");
  EXPECT_EQ(Fold(text + "}").graph.nodes.size(), 3);
}

TEST(Folding, FillsAndReshapesLargeWeightsWithoutAKernel) {
  const Model model = ValueOrThrow(Optimized(R"(g () => (y) <int64[2] n = {16384, 16384}> {
      filled = ConstantOfShape<value = float[1] {0.5}>(n)
      y = Flatten<axis = 0>(filled) })",
                                             {}));
  const Constant& weights = *Named(model, "y").constant;
  EXPECT_EQ(weights.shape(), (Dims{1, 1 << 28}));
  float tail[7];
  ThrowIfError(weights.Read(weights.byte_size() - 28, std::as_writable_bytes(std::span(tail))));
  EXPECT_THAT(tail, Each(0.5));
}

TEST(Folding, KeepsLargeWeightsOnceAndFillsUpToALimit) {
  EXPECT_EQ(Listing(Fold(R"(g () => (a, flat, b, c, size) <int64[2] n = {16384, 16384}> {
                a = ConstantOfShape(n) b = ConstantOfShape(n) c = ConstantOfShape(n)
                flat = Flatten(a) size = Size(a) })")),
            "c = ConstantOfShape(n); flat = Flatten(a) -> a, flat, b, c, size");
}

TEST(Folding, ReadsThroughALongChainOfReshapes) {
  constexpr int kLength = 100'000;
  std::string text = absl::StrCat("g () => (v", kLength, ") <float[2] v0 = {1, 2}> {");
  for (int i = 0; i < kLength; ++i) absl::StrAppend(&text, " v", i + 1, " = Flatten(v", i, ")");
  const Model model = Fold(text + "}");
  EXPECT_THAT(Elements(model.values[model.graph.outputs[0]].constant), ElementsAre(1, 2));
}

TEST(Folding, BypassesIdentityButKeepsOutputNames) {
  const Model model = Fold(R"(g (float x, seq(float) s) => (a, b, c) {
      t = Identity(x) a = Identity(t) b = Neg(a) c = Identity(s) })");
  EXPECT_EQ(Listing(model), "b = Neg(x) -> x, b, s");
  EXPECT_EQ(model.outputs[0].name, "a");
}

TEST(Folding, BypassesDropoutOnlyInInference) {
  const auto fold = [](std::string_view outputs, std::string_view training) {
    return Listing(Fold(absl::StrCat(
        "g (float x, bool fed) => (", outputs,
        ") <bool no = {0}, bool yes = {1}> { y, mask = Dropout(x, \"\", ", training, ") }")));
  };
  EXPECT_EQ(fold("y", "\"\""), "-> x");
  EXPECT_EQ(fold("y", "no"), "-> x");
  EXPECT_EQ(fold("y", "yes"), "y, mask = Dropout(x, _, yes) -> y");
  EXPECT_EQ(fold("y", "fed"), "y, mask = Dropout(x, _, fed) -> y");
  EXPECT_EQ(fold("y, mask", "no"), "y, mask = Dropout(x, _, no) -> y, mask");
}

TEST(Folding, InlinesTheTakenBranch) {
  const Model model = Fold(R"(g (float x) => (z) <bool yes = {1}, float k = {2}> {
      no = Not(yes)
      untaken = Exp(x)
      y, j = If(no) <then_branch = t () => (untaken, k) {},
                     else_branch = e () => (b, k) { a = Neg(k) b = Mul(x, a) }>
      square = Mul(j, k)
      z = Add(y, square) })");
  EXPECT_EQ(Listing(model), "b = Mul(x, a); z = Add(b, square) -> z");
  EXPECT_THAT(Elements(Named(model, "square").constant), ElementsAre(4));
}

TEST(Folding, WorksInsideSubgraphsAndKeepsTheirCaptures) {
  EXPECT_EQ(Listing(Fold(R"(g (float x, int64 n) => (y) <float k = {2}> {
                captured = Abs(x)
                same = Identity(captured)
                for_dead_code = Exp(x)
                y = Loop(n, "", x) <body = b (i, go, v) => (again, w) {
                  again = Identity(go)
                  dead = Neg(for_dead_code)
                  folded = Neg(k)
                  w = Sum(v, same, folded) }> })")),
            "captured = Abs(x); y = Loop(n, _, x) {w = Sum(v, captured, folded) -> go, w} -> y");
}

}  // namespace
}  // namespace tenon::test
