#include <cmath>

#include "onnxruntime_test/support/kernel_test.h"
#include "onnxruntime_test/support/plain_window.h"

namespace tenon::test {
namespace {

using enum DataType;
using List = std::vector<int64_t>;

constexpr int64_t kOn = 1;

// Calls `pool` with the values of each window that are not padding, and the number of its taps.
template <typename Pool>
OrtValue PlainPool(const PlainWindow& window, const OrtValue& input, Pool pool) {
  const std::vector<double> x = Doubles(input);
  const auto reads = window.Reads();
  std::vector<double> y;
  for (size_t plane = 0; plane < x.size(); plane += Dims(window.input).Product()) {
    for (const List& taps : reads) {
      std::vector<double> values;
      for (const int64_t offset : taps) {
        if (offset != PlainWindow::kPadding) values.push_back(x[plane + offset]);
      }
      y.push_back(pool(values, taps.size()));
    }
  }
  return MakeTensor(input.type(), window.OutputShape(input.shape()[0], input.shape()[1]), y);
}

// In float on every target, and in double, which takes the plain loop.
void ExpectPool(NodeCase node, const Dims& shape, const std::vector<double>& expected) {
  const OrtValue input = node.inputs[0];
  for (const DataType type : {kFloat32, kFloat64}) {
    node.inputs[0] = MakeTensor(type, Dims(input.shape()), Doubles(input));
    ForEachSimdTarget([&] {
      EXPECT_TRUE(Near(Evaluate(node), MakeTensor(type, shape, expected), 1e-6))
          << ToString(input.shape()) << " of " << DataTypeName(type);
    });
  }
}

void ExpectPool(const NodeCase& node, const OrtValue& expected) {
  ExpectPool(node, Dims(expected.shape()), Doubles(expected));
}

OrtValue Row(const std::vector<float>& values) {
  return MakeTensor<float>({1, 1, std::ssize(values)}, values);
}

TEST(MaxPool, MatchesAPlainLoop) {
  for (const PlainWindow& window : AssortedWindows()) {
    const OrtValue x = RandomTensor(kFloat32, window.InputShape(2, 5), 1, -2, 0.5);
    ExpectPool({"MaxPool", {x}, window.Attributes()},
               PlainPool(window, x, [](const std::vector<double>& values, size_t /*taps*/) {
                 return values.empty() ? -HUGE_VAL : std::ranges::max(values);
               }));
  }
}

TEST(AveragePool, MatchesAPlainLoop) {
  for (const PlainWindow& window : AssortedWindows()) {
    const OrtValue x = RandomTensor(kFloat32, window.InputShape(2, 5), 1);
    for (const int64_t include_pad : {0, 1}) {
      NodeCase node = {"AveragePool", {x}, window.Attributes()};
      node.attributes["count_include_pad"] = include_pad;
      ExpectPool(node, PlainPool(window, x, [&](const std::vector<double>& values, size_t taps) {
                   double mean = 0;
                   for (const double value : values) {
                     mean += value / (include_pad ? taps : values.size());
                   }
                   return mean;
                 }));
    }
  }
}

TEST(MaxPool, CeilModeDropsAWindowThatStartsOnPadding) {
  NodeCase node = {"MaxPool",
                   {Row({1, 2, 3, 4, 5})},
                   {{"kernel_shape", List{2}}, {"strides", List{2}}, {"ceil_mode", kOn}}};
  ExpectPool(node, Row({2, 4, 5}));
  node.attributes["pads"] = List{1, 1};
  ExpectPool(node, Row({1, 3, 5}));
}

TEST(AveragePool, NeverCountsTapsBeyondThePadding) {
  ExpectPool({"AveragePool",
              {Row({3, 3, 3, 6})},
              {{"kernel_shape", List{3}},
               {"strides", List{2}},
               {"pads", List{1, 1}},
               {"ceil_mode", kOn},
               {"count_include_pad", kOn}}},
             Row({2, 4, 3}));
}

TEST(MaxPool, KeepsNaN) {
  const OrtValue x = Row({1, NAN, 3, -INFINITY, -INFINITY});
  ExpectPool({"MaxPool", {x}, {{"kernel_shape", List{2}}}}, Row({NAN, NAN, 3, -INFINITY}));
  ExpectPool({"GlobalMaxPool", {x}}, Row({NAN}));
}

TEST(MaxPool, IndicesNameTheFirstMaximumInEitherOrder) {
  for (const DataType type : {kFloat32, kFloat16, kInt8, kUint8}) {
    NodeCase node = {
        .op_type = "MaxPool",
        .inputs = {MakeTensor(type, {1, 2, 2, 3}, {0, 5, 1, 5, 2, 7, 0, 0, 0, 0, 0, 0})},
        .attributes = {{"kernel_shape", List{2, 2}}},
        .outputs = 2};
    const std::vector<OrtValue> outputs = ValueOrThrow(RunNode(node));
    EXPECT_TRUE(Near(outputs[0], MakeTensor(type, {1, 2, 1, 2}, {5, 7, 0, 0})));
    EXPECT_TRUE(Near(outputs[1], MakeTensor<int64_t>({1, 2, 1, 2}, {1, 5, 6, 7})));
    node.attributes["storage_order"] = kOn;
    EXPECT_TRUE(
        Near(ValueOrThrow(RunNode(node))[1], MakeTensor<int64_t>({1, 2, 1, 2}, {2, 5, 6, 8})));
  }
}

TEST(MaxPool, AVastWindowOfPaddingTakesNoTime) {
  constexpr int64_t kVast = int64_t{1} << 40;
  ExpectPool(
      {"MaxPool", {Row({1, 2})}, {{"kernel_shape", List{kVast}}, {"pads", List{kVast - 1, 0}}}},
      Row({1, 2}));
}

TEST(GlobalPool, ReducesEachChannel) {
  const OrtValue x = MakeTensor<float>({2, 1, 1, 2, 1, 2}, {1, 2, 3, 6, -4, -3, -2, -7});
  ExpectPool({"GlobalAveragePool", {x}}, {2, 1, 1, 1, 1, 1}, {3, -4});
  ExpectPool({"GlobalMaxPool", {x}}, {2, 1, 1, 1, 1, 1}, {6, -2});
  ExpectPool({"GlobalMaxPool", {Row({})}}, Row({-INFINITY}));
}

TEST(GlobalPool, ALargeAverageKeepsItsDigits) {
  ExpectPool({"GlobalAveragePool", {Row(std::vector<float>(300001, 0.7F))}}, Row({0.7F}));
}

TEST(Pool, RefusesWrongShapesAndAttributes) {
  const OrtValue x = Row({1, 2});
  EXPECT_THAT(RunNode({"MaxPool", {x}}), FailsWith("\"kernel_shape\" is missing"));
  EXPECT_THAT(RunNode({"MaxPool", {x}, {{"kernel_shape", List{1, 1}}}}),
              FailsWith("does not suit an input of shape [1,1,2]"));
  EXPECT_THAT(RunNode({"AveragePool", {x}, {{"kernel_shape", List{3}}}}),
              FailsWith("does not fit"));
  EXPECT_THAT(RunNode({"GlobalMaxPool", {MakeTensor<float>({1}, {1})}}),
              FailsWith("must have axes"));
}

}  // namespace
}  // namespace tenon::test
