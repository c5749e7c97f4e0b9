// Against the operators for [N,C,H,W], which their own tests hold to plain loops.
#include "onnxruntime_test/support/kernel_test.h"
#include "onnxruntime_test/support/plain_window.h"

namespace tenon::test {
namespace {

using enum DataType;
using List = std::vector<int64_t>;

OrtValue ChannelsLast(const OrtValue& image) {
  return Evaluate({"Transpose", {image}, {{"perm", List{0, 2, 3, 1}}}});
}

std::vector<PlainWindow> ImageWindows() {
  std::vector<PlainWindow> windows = AssortedWindows();
  std::erase_if(windows, [](const PlainWindow& window) { return window.input.size() != 2; });
  windows.push_back({{3, 4}, {2, 2}, {1, 1}, {1, 1}, {3, 4, 3, 4}});  // Some see only padding.
  return windows;
}

PlainWindow ThreeByThree(const List& input, const List& pads = {1, 1, 1, 1}) {
  return {input, {3, 3}, {1, 1}, {1, 1}, pads};
}

struct Layer {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t channels = 1;  // In each group, as are the filters.
  int64_t filters = 1;
  bool bias = true;
  bool relu = false;
  bool residual = false;
  std::optional<PlainWindow> pool;  // Its input is not read.
};

void ExpectConv(const PlainWindow& window, const Layer& layer) {
  const int64_t filters = layer.groups * layer.filters;
  const Dims x = window.InputShape(layer.batch, layer.groups * layer.channels);
  const Dims w = {filters, layer.channels, window.kernel[0], window.kernel[1]};
  SCOPED_TRACE(ToString(x) + " by " + ToString(w));
  NodeCase node = {.op_type = "tenon.FusedConv",
                   .inputs = {RandomTensor(kFloat32, x, 1), RandomTensor(kFloat32, w, 2), {}},
                   .attributes = window.Attributes(),
                   .constants = {1}};
  node.attributes["group"] = layer.groups;
  if (layer.relu) node.attributes["activation"] = std::string("Relu");
  if (layer.bias) node.inputs[2] = RandomTensor(kFloat32, {filters}, 3);
  if (layer.residual) {
    node.inputs.push_back(RandomTensor(kFloat32, window.OutputShape(layer.batch, filters), 4));
  }
  OrtValue expected = Evaluate(node);

  node.op_type = "tenon.ChannelsLastConv";
  node.inputs[0] = ChannelsLast(node.inputs[0]);
  if (layer.residual) node.inputs[3] = ChannelsLast(node.inputs[3]);
  if (layer.pool) {
    expected = Evaluate({"MaxPool", {expected}, layer.pool->Attributes()});
    node.op_type += "MaxPool";
    for (const auto& [name, value] : layer.pool->Attributes())
      node.attributes["pool_" + name] = value;
  }
  expected = ChannelsLast(expected);
  ForEachSimdTarget([&] { EXPECT_TRUE(Near(Evaluate(node), expected, 1e-4)); });
}

TEST(ChannelsLastConv, Dense) {
  for (const PlainWindow& window : ImageWindows()) {
    ExpectConv(window, {.batch = 2, .channels = 3, .filters = 21, .relu = true, .residual = true});
    ExpectConv(window, {.bias = false});
  }
}

TEST(ChannelsLastConv, DepthBlocksThatEndWithinATap) {
  ExpectConv({{9, 8}, {3, 3}, {2, 2}, {1, 1}, {1, 1, 1, 1}}, {.channels = 61, .filters = 290});
  ExpectConv({{9, 8}, {2, 3}, {1, 1}, {2, 2}, {1, 2, 1, 2}}, {.channels = 150, .filters = 5});
}

TEST(ChannelsLastConv, Depthwise) {
  for (const PlainWindow& window : ImageWindows()) {
    ExpectConv(window, {.batch = 2, .groups = 37, .relu = true});
    ExpectConv(window, {.groups = 3, .bias = false});
  }
}

TEST(ChannelsLastConv, Winograd) {
  ExpectConv(ThreeByThree({7, 7}), {.channels = 70, .filters = 19, .relu = true});
  ExpectConv(ThreeByThree({6, 6}), {.channels = 16, .filters = 271});
  ExpectConv(ThreeByThree({19, 37}, {0, 0, 0, 0}), {.channels = 17, .filters = 16, .bias = false});
  ExpectConv(ThreeByThree({6, 9}, {4, 0, 1, 3}),
             {.batch = 3, .channels = 130, .filters = 67, .relu = true, .residual = true});
}

TEST(ChannelsLastConv, EmptyInputsLeaveTheBias) {
  ExpectConv(ThreeByThree({0, 5}, {4, 1, 4, 1}), {.channels = 16, .filters = 3});
  ExpectConv(ThreeByThree({5, 0}, {1, 4, 1, 4}), {.groups = 2});
}

TEST(ChannelsLastConv, PoolsItsResultInBands) {
  const PlainWindow overlapping = {{}, {3, 3}, {2, 2}, {1, 1}, {1, 1, 1, 1}};
  const PlainWindow sparse = {{}, {2, 1}, {5, 3}, {2, 1}, {0, 0, 1, 0}};
  for (const PlainWindow& pool : {overlapping, sparse}) {
    ExpectConv(ThreeByThree({5, 4}), {.batch = 2, .filters = 3, .pool = pool});
    // Each of these is more than one band.
    ExpectConv({{131, 140}, {3, 3}, {2, 2}, {1, 1}, {2, 1, 0, 1}},
               {.batch = 2, .channels = 2, .filters = 70, .relu = true, .pool = pool});
    ExpectConv(ThreeByThree({67, 64}), {.channels = 16, .filters = 70, .pool = pool});
    ExpectConv(ThreeByThree({67, 64}), {.groups = 70, .pool = pool});
    ExpectConv({{67, 64}, {1, 1}, {1, 1}, {1, 1}, {0, 0, 0, 0}}, {.filters = 70, .pool = pool});
  }
}

TEST(ChannelsLastConv, RefusesWhatItCannotTake) {
  const auto run = [](const Dims& x, const Dims& w, int64_t groups = 1) {
    return RunNode({.op_type = "tenon.ChannelsLastConv",
                    .inputs = {RandomTensor(kFloat32, x, 1), RandomTensor(kFloat32, w, 2)},
                    .attributes = {{"group", groups}},
                    .constants = {1}});
  };
  EXPECT_THAT(run({1, 4, 5, 2}, {3, 6, 1, 1}), FailsWith("input [1,2,4,5] has 2 channels"));
  EXPECT_THAT(run({4, 5, 2}, {3, 2, 1, 1}), FailsWith("an image has four axes"));
  EXPECT_THAT(run({1, 4, 5, 4}, {2, 2, 1, 1}, 2), FailsWith("dense or depthwise"));
}

TEST(ChannelsLastPool, MatchesThePoolsOfPlanes) {
  for (const PlainWindow& window : ImageWindows()) {
    for (const int64_t variety : {0, 1, 2, 3}) {
      const OrtValue x = RandomTensor(kFloat32, window.InputShape(2, variety == 0 ? 3 : 19), 1);
      x.values<float>()[2] = NAN;
      auto attributes = window.Attributes();
      attributes["count_include_pad"] = variety % 2;
      attributes["ceil_mode"] = variety / 2;
      for (const std::string op : {"MaxPool", "AveragePool"}) {
        const OrtValue expected = ChannelsLast(Evaluate({op, {x}, attributes}));
        const NodeCase node = {"tenon.ChannelsLast" + op, {ChannelsLast(x)}, attributes};
        ForEachSimdTarget([&] {
          EXPECT_TRUE(Near(Evaluate(node), expected, 1e-6)) << op << ToString(x.shape());
        });
      }
    }
  }
}

}  // namespace
}  // namespace tenon::test
