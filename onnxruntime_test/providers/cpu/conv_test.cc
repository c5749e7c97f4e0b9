#include "onnxruntime_test/support/kernel_test.h"
#include "onnxruntime_test/support/plain_window.h"

namespace tenon::test {
namespace {

using enum DataType;
using List = std::vector<int64_t>;

struct Layer {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t channels = 1;  // In each group, as are the filters.
  int64_t filters = 1;
  bool bias = true;
  bool relu = false;
  bool residual = false;
  DataType type = kFloat32;
};

// Against a plain loop, with the filters as a weight and as a feed, on every target.
void ExpectConv(const PlainWindow& window, const Layer& layer, double tolerance = 1e-4) {
  const int64_t filters = layer.groups * layer.filters;
  Dims w_shape = {filters, layer.channels};
  w_shape.append(window.kernel);
  const Dims x_shape = window.InputShape(layer.batch, layer.groups * layer.channels);
  SCOPED_TRACE(ToString(x_shape) + " by " + ToString(w_shape));
  NodeCase node = {layer.relu || layer.residual ? "tenon.FusedConv" : "Conv",
                   {RandomTensor(layer.type, x_shape, 1), RandomTensor(layer.type, w_shape, 2)},
                   window.Attributes()};
  node.attributes["group"] = layer.groups;
  if (layer.relu) node.attributes["activation"] = std::string("Relu");
  if (layer.bias) node.inputs.push_back(RandomTensor(layer.type, {filters}, 3));
  const Dims y_shape = window.OutputShape(layer.batch, filters);
  std::vector<double> residual(y_shape.Product());
  if (layer.residual) {
    node.inputs.resize(3);
    residual = Doubles(node.inputs.emplace_back(RandomTensor(layer.type, y_shape, 4)));
  }

  const std::vector<double> x = Doubles(node.inputs[0]);
  const std::vector<double> w = Doubles(node.inputs[1]);
  const auto bias = layer.bias ? Doubles(node.inputs[2]) : std::vector<double>(filters);
  const int64_t plane_size = Dims(window.input).Product();
  const auto reads = window.Reads();
  std::vector<double> y;
  for (int64_t plane = 0; plane < layer.batch * filters; ++plane) {
    for (const List& taps : reads) {
      double sum = bias[plane % filters] + residual[y.size()];
      size_t weight = plane % filters * layer.channels * taps.size();
      for (int64_t c = 0; c < layer.channels; ++c) {
        const int64_t source = (plane / layer.filters * layer.channels + c) * plane_size;
        for (const int64_t offset : taps) {
          if (offset != PlainWindow::kPadding) sum += x[source + offset] * w[weight];
          ++weight;
        }
      }
      y.push_back(layer.relu ? std::max(sum, 0.0) : sum);
    }
  }
  const OrtValue expected = MakeTensor(layer.type, y_shape, y);

  ForEachSimdTarget([&] {
    for (const InputSet constants : {InputSet(), InputSet{1, 2}}) {
      node.constants = constants;
      EXPECT_TRUE(Near(Evaluate(node), expected, tolerance));
    }
  });
}

TEST(Conv, Dense) {
  for (const PlainWindow& window : AssortedWindows()) {
    ExpectConv(window, {.batch = 2, .channels = 3, .filters = 8});
    ExpectConv(window, {.bias = false});
  }
}

TEST(Conv, Grouped) {
  for (const PlainWindow& window : AssortedWindows()) {
    ExpectConv(window, {.batch = 2, .groups = 3, .channels = 2, .filters = 7, .relu = true});
    ExpectConv(window, {.groups = 4, .filters = 2});
  }
}

TEST(Conv, Depthwise) {
  for (const PlainWindow& window : AssortedWindows()) {
    ExpectConv(window, {.batch = 2, .groups = 11, .relu = true});
    ExpectConv(window, {.groups = 2, .bias = false});
  }
}

TEST(Conv, AddsAResidualBeforeTheActivation) {
  for (const PlainWindow& window : AssortedWindows()) {
    ExpectConv(window, {.batch = 2, .channels = 3, .filters = 8, .relu = true, .residual = true});
    ExpectConv(window, {.bias = false, .residual = true});
  }
  ExpectConv({{9, 7}, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
             {.batch = 2, .channels = 17, .filters = 19, .relu = true, .residual = true});
}

TEST(Conv, DepthBlocksThatEndWithinAChannel) {
  ExpectConv({{7, 7}, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
             {.channels = 61, .filters = 40, .relu = true});
  ExpectConv({{650}, {600}, {1}, {1}, {3, 3}}, {.channels = 2, .filters = 3});
}

TEST(Conv, PacksFiltersLargerThanOneReadChunk) {
  ExpectConv({{3}, {1}, {1}, {1}, {0, 0}}, {.groups = 2, .channels = 600, .filters = 451});
}

TEST(Conv, OtherTypes) {
  for (const PlainWindow& window : AssortedWindows()) {
    ExpectConv(window, {.batch = 2, .groups = 2, .channels = 2, .filters = 3, .type = kFloat64},
               1e-12);
  }
  const PlainWindow window = {{9}, {2}, {1}, {1}, {1, 0}};  // Every result is below 4.
  ExpectConv(window, {.filters = 3, .type = kFloat16}, 0x1p-9);
  ExpectConv(window, {.filters = 3, .type = kBFloat16}, 0x1p-6);
}

TEST(Conv, EmptyInputsLeaveTheBias) {
  for (const DataType type : {kFloat32, kFloat64}) {
    ExpectConv({{0}, {2}, {1}, {1}, {2, 1}}, {.channels = 2, .filters = 3, .type = type});
    ExpectConv({{0}, {2}, {1}, {1}, {2, 1}}, {.groups = 2, .type = type});
    ExpectConv({{4}, {2}, {1}, {1}, {0, 0}}, {.channels = 0, .filters = 3, .type = type});
    ExpectConv({{4}, {2}, {1}, {1}, {0, 0}}, {.batch = 0, .type = type});
  }
}

TEST(Conv, AutoPad) {
  const auto run = [](const std::string& auto_pad, int64_t stride) {
    return Evaluate(
        {"Conv",
         {MakeTensor<float>({1, 1, 3}, {1, 2, 3}), MakeTensor<float>({1, 1, 2}, {10, 1})},
         {{"auto_pad", auto_pad}, {"strides", List{stride}}}});
  };
  EXPECT_TRUE(Near(run("SAME_UPPER", 1), MakeTensor<float>({1, 1, 3}, {12, 23, 30})));
  EXPECT_TRUE(Near(run("SAME_LOWER", 1), MakeTensor<float>({1, 1, 3}, {1, 12, 23})));
  EXPECT_TRUE(Near(run("SAME_LOWER", 2), MakeTensor<float>({1, 1, 2}, {1, 23})));
  EXPECT_TRUE(Near(run("SAME_LOWER", 3), MakeTensor<float>({1, 1, 1}, {12})));
  EXPECT_TRUE(Near(run("VALID", 1), MakeTensor<float>({1, 1, 2}, {12, 23})));
}

TEST(Conv, RefusesWrongShapesAndAttributes) {
  const auto run = [](const Dims& x, const Dims& w, const char* name = "group",
                      const Attribute& value = int64_t{1}) {
    return RunNode({.op_type = "Conv",
                    .inputs = {RandomTensor(kFloat32, x, 1), RandomTensor(kFloat32, w, 2)},
                    .attributes = {{name, value}},
                    .constants = {1}});
  };
  const Dims x = {1, 2, 4};
  const Dims w = {3, 2, 3};
  EXPECT_THAT(run(x, {3}), FailsWith("must have one rank"));
  EXPECT_THAT(run(x, {3, 1, 3}), FailsWith("has 2 channels"));
  EXPECT_THAT(run(x, {3, 1, 3}, "group", int64_t{2}), FailsWith("3 filters cannot be split"));
  EXPECT_THAT(run(x, w, "group", int64_t{0}), FailsWith("group must be at least 1"));
  EXPECT_THAT(run(x, {3, 2, 5}), FailsWith("does not fit an axis of 4"));
  EXPECT_THAT(run(x, {3, 2, 0}), FailsWith("a window of 0 taps"));
  EXPECT_THAT(run(x, w, "kernel_shape", List{2}), FailsWith("kernel_shape [2] differs"));
  EXPECT_THAT(run(x, w, "strides", List{0}), FailsWith("strides [0] must lie between"));
  EXPECT_THAT(run(x, w, "pads", List{-1, 0}), FailsWith("pads [-1,0] must lie between"));
  EXPECT_THAT(run(x, w, "pads", List{1}), FailsWith("pads [1] must have 2 entries"));
  EXPECT_THAT(run(x, w, "dilations", List{int64_t{1} << 48}), FailsWith("must span"));
  EXPECT_THAT(run(x, w, "auto_pad", std::string("SAME")), FailsWith("auto_pad \"SAME\""));
  EXPECT_THAT(run(Dims::Filled(6, 1), Dims::Filled(6, 1)), FailsWith("at most 3 axes"));
  EXPECT_THAT(RunNode({"Conv",
                       {RandomTensor(kFloat32, x, 1), RandomTensor(kFloat32, w, 2),
                        RandomTensor(kFloat32, {2}, 3)}}),
              FailsWith("bias has shape [2], not [3]"));
  constexpr int64_t kVast = int64_t{1} << 40;
  EXPECT_THAT(RunNode({"Conv",
                       {RandomTensor(kFloat32, x, 1), RandomTensor(kFloat32, w, 2)},
                       {{"pads", List{kVast, 0}}, {"strides", List{kVast}}}}),
              FailsWith("limit of 2^31 elements"));
}

}  // namespace
}  // namespace tenon::test
