#include "onnxruntime_test/optimizer/optimized.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;

absl::StatusOr<Model> Infer(std::string_view nodes) {
  return Optimized(absl::StrCat("g (float x, int64 n, bool c, seq(float) list, "
                                "optional(seq(float)) maybe) => (double y) {",
                                nodes, "}"),
                   kTypesOnly);
}

std::string TypeOf(const Model& model, std::string_view name) {
  return ToString(Named(model, name).type);
}

TEST(TypeInference, ReportsAllUnsupportedOperatorsAtOnce) {
  const auto model = Optimized(R"(<opset_import: ["": 17, "org.example": 3]>
      g (float x, bool c) => (map(int64, float) y) {
        a = Fancy(x)
        b = Fancy(a)
        y = Sweep<body = s () => (r) { r = org.example.Inner(b) }>(b)
      })",
                               kEverything);
  EXPECT_TRUE(absl::IsUnimplemented(model.status()));
  EXPECT_EQ(
      model.status().message(),
      "unsupported operators: Fancy (opset 17), Sweep (opset 17), org.example.Inner (opset 3)");
}

TEST(TypeInference, OverridesDeclaredOutputsAndRewritesNothing) {
  const Model model = ValueOrThrow(Infer("s = Shape(x) unused = Identity(s) y = Less(s, n)"));
  EXPECT_EQ(TypeOf(model, "unused"), "int64");
  EXPECT_EQ(ToString(model.outputs[0].type), "bool");
  EXPECT_EQ(model.graph.nodes.size(), 3);
}

TEST(TypeInference, NamesTheNodeAtFault) {
  EXPECT_THAT(Infer("[sum] y = Add(x, n)"), FailsWith("node \"sum\" (Add): input 1 is int64"));
  EXPECT_THAT(Infer("y = Add(x)"), FailsWith("the Add node that makes \"y\": input 1 is missing"));
  EXPECT_THAT(Infer("y = Softmax<axis = \"last\">(x)"), FailsWith("\"axis\" has the wrong type"));
  EXPECT_THAT(Infer("y = Neg<g = s () => (x) {}>(x)"), FailsWith("may be a graph"));
}

absl::StatusOr<Model> InferIf(std::string_view call, std::string_view then,
                              std::string_view other) {
  return Infer(absl::StrCat(call, "<then_branch = t", then, ", else_branch = e", other, ">"));
}

TEST(TypeInference, TypesAnIfAndGivesItAllItsOutputs) {
  const Model model = ValueOrThrow(
      InferIf("y, \"\" = If(c)", "() => (s, list) { s = Size(x) }", "() => (n, list) {}"));
  EXPECT_EQ(TypeOf(model, "y"), "int64");
  EXPECT_EQ(ToString(model.values.at(model.graph.nodes[0].outputs[1]).type), "sequence(float)");
}

TEST(TypeInference, ChecksAnIf) {
  constexpr std::string_view kPlain = "() => (x) {}";
  EXPECT_THAT(InferIf("y = If(n)", kPlain, kPlain), FailsWith("must be a tensor of bool"));
  EXPECT_THAT(InferIf("y = If()", kPlain, kPlain), FailsWith("must have one input"));
  EXPECT_THAT(InferIf("y = If(c)", kPlain, "() => (n) {}"), FailsWith("float in one branch"));
  EXPECT_THAT(InferIf("y = If(c)", kPlain, "() => (x, x) {}"), FailsWith("a branch has 2"));
  EXPECT_THAT(InferIf("y = If(c)", kPlain, "(float a) => (a) {}"), FailsWith("no inputs"));
  EXPECT_THAT(InferIf("[outer] y = If(c)", kPlain, "() => (a) { [inner] a = Add(x, n) }"),
              FailsWith("node \"outer\" (If): node \"inner\" (Add)"));
}

absl::StatusOr<Model> InferLoop(std::string_view call, std::string_view body) {
  return Infer(absl::StrCat(call, "<body = b", body, ">"));
}

TEST(TypeInference, TypesALoopFromWhatItCarries) {
  const Model model = ValueOrThrow(
      InferLoop("y, all = Loop(n, \"\", x)", "(i, go, v) => (go, w, i) { w = Neg(v) }"));
  EXPECT_EQ(TypeOf(model, "i"), "int64");
  EXPECT_EQ(TypeOf(model, "go"), "bool");
  EXPECT_EQ(TypeOf(model, "v"), "float");
  EXPECT_EQ(TypeOf(model, "y"), "float");
  EXPECT_EQ(TypeOf(model, "all"), "int64");
}

TEST(TypeInference, GivesALoopItsLeadingInputs) {
  const Model model = ValueOrThrow(InferLoop("y = Loop(n)", "(i, go) => (go, x) {}"));
  EXPECT_THAT(model.graph.nodes[0].inputs, ElementsAre(model.graph.inputs[1], kOmitted));
}

TEST(TypeInference, LetsACarriedValueBeOptionalOnOneSide) {
  EXPECT_EQ(
      TypeOf(ValueOrThrow(InferLoop("y = Loop(n, c, maybe)", "(i, go, v) => (go, list) {}")), "y"),
      "sequence(float)");
  EXPECT_TRUE(
      InferLoop("y = Loop(n, c, list)", "(i, go, optional(seq(float)) v) => (go, v) {}").ok());
}

TEST(TypeInference, ChecksALoop) {
  constexpr std::string_view kCall = "y = Loop(n, c, x)";
  constexpr std::string_view kBody = "(i, go, v) => (go, v) {}";
  EXPECT_THAT(InferLoop("y = Loop(x, c, x)", kBody), FailsWith("input 0 is float"));
  EXPECT_THAT(InferLoop("y = Loop(n, n, x)", kBody), FailsWith("input 1 is int64"));
  EXPECT_THAT(InferLoop("y = Loop(n, c, \"\")", kBody), FailsWith("input 2 is missing"));
  EXPECT_THAT(InferLoop("y = Loop(n, c, x, x)", "(i, go, v, w) => (go, v) {}"),
              FailsWith("carries 2 values but has 1"));
  EXPECT_THAT(InferLoop(kCall, "(i, go) => (go, x) {}"), FailsWith("has 2 inputs but needs 3"));
  EXPECT_THAT(InferLoop(kCall, "(i, go, v) => (v) {}"), FailsWith("has 1 outputs but needs 2"));
  EXPECT_THAT(InferLoop(kCall, "(int32 i, go, v) => (go, v) {}"), FailsWith("input 0 as int32"));
  EXPECT_THAT(InferLoop(kCall, "(i, go, double v) => (go, v) {}"), FailsWith("input 2 as double"));
  EXPECT_THAT(InferLoop(kCall, "(i, go, v) => (i, v) {}"), FailsWith("must be a bool condition"));
  EXPECT_THAT(InferLoop(kCall, "(i, go, v) => (go, list) {}"), FailsWith("into sequence(float)"));
  EXPECT_THAT(InferLoop("y = Loop(n, c)", "(i, go) => (go, list) {}"), FailsWith("scan output 0"));
}

}  // namespace
}  // namespace tenon::test
