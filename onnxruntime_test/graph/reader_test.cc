#include "core/graph/reader.h"

#include "onnxruntime_test/support/model_test.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

Model Read(std::string_view text) { return ValueOrThrow(ReadText(text)); }

absl::Status ReadBody(std::string_view nodes) {
  return ReadText(absl::StrCat("g (float[2] x, bool c) => (float[2] y) {", nodes, "}")).status();
}

TEST(Reader, GivesMetadataAndDeclaredShapes) {
  const Model model = Read(R"(
      <ir_version: 9, opset_import: ["ai.onnx": 17, "com.example": 2], producer_name: "maker",
       domain: "org.example", model_version: 3, doc_string: "about", metadata_props: ["k": "v"]>
      net (float[N, 3, ?, -1] x, optional(seq(int64[])) list, bool flag) => (float[N] y) {
        y = com.example.Mix(x, "", flag)
      })");
  EXPECT_EQ(Listing(model), "y = com.example.Mix(x, _, flag) -> y");
  EXPECT_EQ(model.graph.nodes[0].opset, 2);
  EXPECT_EQ(model.metadata.producer_name, "maker");
  EXPECT_EQ(model.metadata.graph_name, "net");
  EXPECT_EQ(model.metadata.domain, "org.example");
  EXPECT_EQ(model.metadata.description, "about");
  EXPECT_EQ(model.metadata.version, 3);
  EXPECT_THAT(model.metadata.opsets, ElementsAre(Pair("", 17), Pair("com.example", 2)));
  EXPECT_THAT(model.metadata.custom, ElementsAre(Pair("k", "v")));

  const std::vector<Dimension>& shape = *model.inputs[0].shape;
  ASSERT_EQ(shape.size(), 4);
  EXPECT_EQ(shape[0].name, "N");
  EXPECT_EQ(shape[1].size, 3);
  EXPECT_FALSE(shape[0].size || shape[2].size || shape[3].size);
  EXPECT_EQ(ToString(model.inputs[1].type), "optional(sequence(int64))");
  EXPECT_FALSE(model.inputs[1].shape);
  EXPECT_THAT(*model.inputs[2].shape, IsEmpty());
}

TEST(Reader, TakesOnlyKnownOpsets) {
  const auto read = [](int opset) {
    return ReadText(
        absl::StrCat("<opset_import: [\"\": ", opset, "]> g (float x) => (float x) {}"));
  };
  EXPECT_TRUE(read(kMinOpset).ok());
  EXPECT_TRUE(read(kMaxOpset).ok());
  EXPECT_EQ(read(6)->metadata.opsets.at(""), kMinOpset);
  EXPECT_THAT(read(0), FailsWith("opset 0 is not supported, only 1 to 27"));
  EXPECT_TRUE(absl::IsUnimplemented(read(28).status()));
}

TEST(Reader, TurnsConstantNodesIntoConstants) {
  const Model model = Read(R"(g () => (float a) {
      a = Constant<value = float[2, 1] {1, 2}>()
      b = Constant<value_float = 0.5>()
      c = Constant<value_floats = [1.5, 2.5]>()
      d = Constant<value_int = -7>()
      e = Constant<value_ints = [3]>() })");
  EXPECT_EQ(Listing(model), "-> a");
  EXPECT_EQ(Named(model, "a").constant->shape(), (Dims{2, 1}));
  EXPECT_THAT(Elements(Named(model, "a").constant), ElementsAre(1, 2));
  EXPECT_EQ(Named(model, "b").constant->shape(), Dims());
  EXPECT_THAT(Elements(Named(model, "c").constant), ElementsAre(1.5, 2.5));
  EXPECT_THAT(Elements<int64_t>(Named(model, "d").constant), ElementsAre(-7));
  EXPECT_EQ(Named(model, "e").constant->shape(), Dims{1});
  EXPECT_EQ(ToString(Named(model, "e").type), "int64");
}

TEST(Reader, MakesListedInitializersDefaultsFromIr4) {
  const std::string graph = "g (float[1] w = {2}, float[1] x) => (float[1] y) { y = Add(x, w) }";
  const Model old = Read("<ir_version: 3>" + graph);
  ASSERT_EQ(old.inputs.size(), 1);
  EXPECT_EQ(old.inputs[0].name, "x");
  EXPECT_THAT(old.defaults, IsEmpty());
  EXPECT_THAT(Elements(Named(old, "w").constant), ElementsAre(2));

  const Model recent = Read("<ir_version: 4>" + graph);
  ASSERT_EQ(recent.inputs.size(), 2);
  EXPECT_EQ(Named(recent, "w").constant, nullptr);
  EXPECT_THAT(Elements(recent.defaults.at(recent.graph.inputs[0])), ElementsAre(2));
}

TEST(Reader, SortsNodesByInputsAndCaptures) {
  const Model model = Read(R"(g (float[2] x, bool c) => (float[2] y) {
      y = If(c) <else_branch = e () => (a) {}, then_branch = t () => (r) { r = Abs(s) s = Neg(b) }>
      b = Exp(a)
      a = Relu(x) })");
  EXPECT_EQ(Listing(model),
            "a = Relu(x); b = Exp(a); y = If(c) {s = Neg(b); r = Abs(s) -> r} {-> a} -> y");
}

TEST(Reader, SortsALongChainGivenBackwards) {
  constexpr int kLength = 100'000;
  std::string text = absl::StrCat("g (float v0) => (float v", kLength, ") {");
  for (int i = kLength; i > 0; --i) absl::StrAppend(&text, "v", i, " = Neg(v", i - 1, ")\n");
  const Model model = Read(text + "}");
  ASSERT_EQ(model.graph.nodes.size(), kLength);
  EXPECT_EQ(model.graph.nodes.front().inputs, model.graph.inputs);
  EXPECT_EQ(model.graph.nodes.back().outputs, model.graph.outputs);
}

TEST(Reader, LetsSubgraphsShadowNames) {
  const Model model = Read(R"(g (float x, float w, int64 n) => (float y) {
      y = Loop(n, "", x) <body = b (i, go, x) => (go, y) { w = Add(x, w) y = Neg(w) }> })");
  const Node& loop = model.graph.nodes[0];
  const Graph& body = loop.subgraphs[0];
  EXPECT_THAT(body.nodes[0].inputs, ElementsAre(body.inputs[2], model.graph.inputs[1]));
  EXPECT_EQ(body.nodes[1].inputs, body.nodes[0].outputs);
  EXPECT_NE(body.outputs[1], loop.outputs[0]);
  EXPECT_THAT(Captures(model, body), ElementsAre(model.graph.inputs[1]));
}

TEST(Reader, NamesWhatBreaksAGraph) {
  EXPECT_THAT(ReadBody("[add] y = Add(x, z)"),
              FailsWith("node \"add\" (Add): input \"z\" is never defined"));
  EXPECT_THAT(ReadBody("z = Neg(x)"), FailsWith("output \"y\" is never defined"));
  EXPECT_THAT(ReadBody("y = Neg(x) y = Abs(x)"), FailsWith("\"y\" is defined twice"));
  EXPECT_THAT(ReadBody("x = Neg(c) y = Abs(x)"), FailsWith("\"x\" is defined twice"));
  EXPECT_THAT(ReadBody("y = Neg(a) a = Add(x, y)"), FailsWith("cycle"));
  EXPECT_THAT(ReadBody("y = Neg(y)"), FailsWith("cycle"));
  EXPECT_THAT(ReadBody("y = If(c) <then_branch = t () => (y) {}, else_branch = e () => (x) {}>"),
              FailsWith("cycle"));
  EXPECT_THAT(ReadBody("y = If(c) <then_branch = t () => (x) {}>"),
              FailsWith("\"else_branch\" is missing"));
  EXPECT_THAT(ReadBody("y = org.other.Neg(x)"), FailsWith("domain \"org.other\""));
  EXPECT_THAT(ReadBody("y = Elu<alpha = 1.0, alpha = 2.0>(x)"), FailsWith("given twice"));
  EXPECT_THAT(ReadBody("y = Elu<alpha: float = @a>(x)"), FailsWith("outside any function"));
  EXPECT_THAT(ReadBody("y = Constant()"), FailsWith("one attribute"));
}

TEST(Reader, ChecksAnOldModelBeforeConvertingIt) {
  const auto read = [](std::string_view nodes) {
    return ReadText(absl::StrCat(
        R"(<ir_version: 3, opset_import: ["": 6]> g (float[2] x) => (float[2] y) {)", nodes, "}"));
  };
  EXPECT_THAT(read("z = Relu(x)"), FailsWith("'y'"));
  EXPECT_THAT(read("y = Add(x)"), FailsWith("input size 1"));
  EXPECT_EQ(Listing(ValueOrThrow(read("y = Relu(x)"))), "y = Relu(x) -> y");
}

TEST(Reader, NamesTypesThatTenonLacks) {
  const auto with_input = [](std::string_view type) {
    const absl::Status status = ReadText(absl::StrCat("g (", type, " x) => (x) {}")).status();
    EXPECT_TRUE(absl::IsUnimplemented(status)) << status;
    return status;
  };
  EXPECT_THAT(with_input("complex64"), FailsWith("input \"x\": element type 14 (complex64)"));
  EXPECT_THAT(with_input("seq(complex128)"), FailsWith("complex128"));
  EXPECT_THAT(with_input("map(int64, seq(float))"), FailsWith("map"));
  EXPECT_THAT(with_input("seq(seq(float))"), FailsWith("nested"));
  EXPECT_THAT(ReadText("g (x) => (x) {}"), FailsWith("input \"x\": its type is missing"));
}

TEST(Reader, LimitsNesting) {
  const auto nested = [](int depth) {
    std::string nodes = "y = Neg(x)";
    for (int i = 0; i < depth; ++i) {
      nodes = absl::StrCat("y = If(c) <else_branch = e () => (x) {}, then_branch = t () => (y) {",
                           nodes, "}>");
    }
    return ReadBody(nodes);
  };
  EXPECT_TRUE(nested(kMaxNesting).ok());
  for (const int depth : {kMaxNesting + 1, 300}) {
    EXPECT_EQ(nested(depth).message(), "subgraphs and function calls are nested more than 64 deep");
  }
}

constexpr std::string_view kLocal = R"(<domain: "local", opset_import: ["": 18]>)";

TEST(Functions, AreInlinedWithTheirAttributes) {
  const Model model = Read(absl::StrCat(R"(g (float x) => (float y) {
      [first] t = local.Block<slope = 0.25>(x)
      y = local.Block(t) })",
                                        kLocal, R"(Block <slope, gamma> (x) => (y) {
      y = local.Gate<a: float = @slope, g: float = @gamma>(x) })",
                                        kLocal, R"(Gate <g, a = 0.5> (x) => (t) {
      [selu] t = Selu<alpha: float = @a, gamma: float = @g>(x) })"));
  EXPECT_EQ(Listing(model),
            "t = Selu(x); y = Identity(t); t = Identity(y); "
            "t = Selu(t); y = Identity(t); y = Identity(y) -> y");
  const std::vector<Node>& nodes = model.graph.nodes;
  EXPECT_EQ(nodes[3].inputs, nodes[2].outputs);
  EXPECT_EQ(nodes[0].name, "Gate/selu");
  EXPECT_EQ(nodes[0].opset, 18);
  EXPECT_EQ(std::get<float>(nodes[0].attributes.at("alpha")), 0.25);
  EXPECT_EQ(std::get<float>(nodes[3].attributes.at("alpha")), 0.5);
  EXPECT_FALSE(nodes[0].attributes.contains("gamma"));
}

TEST(Functions, MayLackInputsAndReturnOne) {
  const Model model = Read(absl::StrCat("g (float x) => (a, b) { a, b = local.F(x) }", kLocal,
                                        "F (v, low) => (w, v) { w = Clip(v, low) }"));
  EXPECT_EQ(Listing(model), "w = Clip(x, _); a = Identity(w); b = Identity(x) -> a, b");
}

TEST(Functions, ShareTheirConstants) {
  const Model model = Read(absl::StrCat("g () => (a, b) { a = local.F() b = local.F() }", kLocal,
                                        "F () => (w) { w = Constant<value = float[1] {3}>() }"));
  const auto source = [&](int i) { return model.values[model.graph.nodes[i].inputs[0]].constant; };
  EXPECT_THAT(Elements(source(0)), ElementsAre(3));
  EXPECT_EQ(source(0), source(1));
}

TEST(Functions, TakeGraphsThatCaptureFromTheCaller) {
  const Model model = Read(absl::StrCat(
      "g (float x, bool c) => (y) { y = local.F<then = t () => (r) { r = Neg(x) }>(c) }", kLocal,
      "F <then> (x) => (y) { y = If<then_branch: graph = @then, else_branch: graph = @then>(x) }"));
  EXPECT_EQ(Listing(model), "y = If(c) {r = Neg(x) -> r} {r = Neg(x) -> r}; y = Identity(y) -> y");
}

TEST(Functions, AreRefusedWhenBroken) {
  const auto read = [](std::string_view functions) {
    return ReadText(absl::StrCat("g (float x) => (y) { y = local.F0(x) }", kLocal, functions));
  };
  EXPECT_THAT(read("F0 (a) => (b) { b = Add(a, x) }"), FailsWith("\"x\" is never defined"));
  EXPECT_THAT(read("F0 () => (b) { b = Constant<value_int = 1>() }"), FailsWith("only 0 inputs"));
  EXPECT_THAT(read(absl::StrCat("F0 (a) => (b) { b = local.F1(a) }", kLocal,
                                "F1 (a) => (b) { b = local.F0(a) }")),
              FailsWith("recursive"));

  std::string doubling;
  for (int i = 0; i < 40; ++i) {
    absl::StrAppend(&doubling, "F", i, " (a) => (c) { b = local.F", i + 1, "(a) c = local.F", i + 1,
                    "(b) }", kLocal);
  }
  EXPECT_EQ(read(doubling + "F40 (a) => (b) { b = Neg(a) }").status().message(),
            "local functions expand to more than 256 MiB of nodes");
}

}  // namespace
}  // namespace tenon::test
