#include "core/graph/writer.h"

#include "onnx/checker.h"
#include "onnxruntime_test/support/model_test.h"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::Pair;

class Writer : public FolderTest {
 protected:
  fs::path path() const { return folder_ / "m.onnx"; }

  Model RoundTrip(const Model& model, size_t max_embedded_bytes = 1000) const {
    ThrowIfError(WriteModel(model, path(), max_embedded_bytes));
    return ValueOrThrow(ReadModel(path()));
  }

  int CountFiles() const { return std::distance(fs::directory_iterator(folder_), {}); }
};

TEST_F(Writer, KeepsInterfaceMetadataAndAttributes) {
  Model model = ValueOrThrow(ReadText(R"(
      <opset_import: ["": 13, "a.b": 2], producer_name: "maker", metadata_props: ["k": "v"]>
      net (float[N, 2] x, optional(seq(int64[])) list, float[1] bias = {4}) => (float[N] y) {
        [mix] t = a.b.Mix<i = 1, f = 0.5, s = "text", is = [1, 2], fs = [1.5], ss = ["a", "b"],
                          t = int64[1] {9}>(x, "", list)
        y = Add(t, bias)
      })"));
  model.graph.nodes[0].attributes["type"] = ValueType{DataType::kBool, true};
  model.graph.nodes[1].op_type = "tenon.FusedMatMul";
  model.graph.nodes[1].opset = 1;

  Model again = RoundTrip(model);
  EXPECT_EQ(Listing(again), Listing(model));
  EXPECT_EQ(again.metadata.producer_name, "maker");
  EXPECT_EQ(again.metadata.graph_name, "net");
  EXPECT_EQ(again.metadata.custom, model.metadata.custom);
  EXPECT_THAT(again.metadata.opsets, ElementsAre(Pair("", 13), Pair("a.b", 2), Pair("tenon", 1)));
  EXPECT_EQ((*again.inputs[0].shape)[0].name, "N");
  EXPECT_EQ((*again.inputs[0].shape)[1].size, 2);
  EXPECT_EQ(again.inputs[1].type, model.inputs[1].type);
  EXPECT_THAT(Elements(again.defaults.at(again.graph.inputs[2])), ElementsAre(4));

  Node& mix = again.graph.nodes[0];
  EXPECT_EQ(mix.name, "mix");
  EXPECT_THAT(Elements<int64_t>(std::get<ConstantPtr>(mix.attributes.at("t"))), ElementsAre(9));
  mix.attributes["t"] = model.graph.nodes[0].attributes["t"];
  EXPECT_TRUE(mix.attributes == model.graph.nodes[0].attributes);
}

TEST_F(Writer, MakesAStandardFileOfShadowedNamesAndBorrowedOutputs) {
  Model model = ValueOrThrow(ReadText(R"(g (float x, bool c) => (float y, float z, float x) {
      y = If(c) <then_branch = t () => (y) <float k = {2}> { x = Neg(x) y = Mul(x, k) },
                 else_branch = e () => (x) {}>
      z = Identity(y) })"));
  model.graph.nodes.pop_back();
  model.graph.outputs[1] = model.graph.outputs[0];
  for (Value& value : model.values) {
    if (value.type == ValueType()) value.type = {DataType::kFloat32};
  }
  EXPECT_EQ(Listing(RoundTrip(model)),
            "y = If(c) {x_4 = Neg(x); y_6 = Mul(x_4, k); y_6_7 = Identity(y_6) -> y_6_7} "
            "{x_8 = Identity(x) -> x_8}; z = Identity(y) -> y, z, x");
  EXPECT_NO_THROW(onnx::checker::check_model(path().string()));
}

TEST_F(Writer, PutsLargeWeightsBesideTheModelAndMayOverwriteItsSource) {
  Model model =
      ValueOrThrow(ReadText("g () => (a, b, c) <float a = {1}, float b = {2}, float c = {3}> {}"));
  std::vector<float> large(kReadChunkBytes / 3);
  for (size_t i = 0; i < large.size(); ++i) large[i] = static_cast<float>(i);
  model.values[0].constant = model.values[2].constant = Constant::Of({std::ssize(large)}, large);

  const Model again = RoundTrip(RoundTrip(model));
  EXPECT_EQ(Elements(Named(again, "a").constant), large);
  EXPECT_THAT(Elements(Named(again, "b").constant), ElementsAre(2));
  EXPECT_EQ(Elements(Named(again, "c").constant), large);
  EXPECT_EQ(fs::file_size(folder_ / "m.onnx.data"), 2 * large.size() * sizeof(float));
  EXPECT_EQ(CountFiles(), 2);
}

TEST_F(Writer, KeepsEachNodesOwnOpset) {
  Model model = ValueOrThrow(ReadText(R"(g (float x) => (y) {
      a = Softmax<axis = 2>(x)
      b = Clip(a, "", a)
      y = Softmax(b) })"));
  model.graph.nodes[0].opset = 11;
  model.graph.nodes[1].opset = 12;

  std::vector<Node> nodes = RoundTrip(model).graph.nodes;
  std::erase_if(nodes, [](const Node& node) { return node.op_type == "Identity"; });
  ASSERT_EQ(nodes.size(), 3);
  EXPECT_THAT((std::array{nodes[0].opset, nodes[1].opset, nodes[2].opset}),
              ElementsAre(11, 12, 21));
  EXPECT_TRUE(nodes[0].attributes == model.graph.nodes[0].attributes);
  EXPECT_THAT(nodes[1].inputs, ElementsAre(nodes[1].inputs[2], kOmitted, testing::Ne(kOmitted)));
}

TEST_F(Writer, LosesNothingWhenItFails) {
  Model model = ValueOrThrow(ReadText("g (float x) => (y) { a = Neg(x) y = Softmax(a) }"));
  EXPECT_THAT(WriteModel(model, folder_ / "absent/m.onnx"), FailsWith("No such file"));

  Save("m.onnx", "before");
  model.graph.nodes[1].subgraphs.emplace_back();
  EXPECT_THAT(WriteModel(model, path()), FailsWith("the subgraphs of the Softmax node"));
  EXPECT_EQ(fs::file_size(path()), 6);
  EXPECT_EQ(CountFiles(), 1);
}

}  // namespace
}  // namespace tenon::test
