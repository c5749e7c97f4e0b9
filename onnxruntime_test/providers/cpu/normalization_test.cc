#include <algorithm>
#include <cmath>
#include <functional>

#include "core/ops/axis_split.h"
#include "onnxruntime_test/providers/cpu/plain_norm.h"

namespace tenon::test {
namespace {

using enum DataType;
using Line = std::vector<double>;

// Rewrites each line of `x` that runs along axes [first, last).
std::vector<double> MapLines(const OrtValue& x, int first, int last,
                             const std::function<void(Line&)>& rewrite) {
  const auto [outer, length, inner] = AxisSplit::Of(Dims(x.shape()), first, last);
  std::vector<double> values = Doubles(x);
  for (int64_t i = 0; i < outer * inner; ++i) {
    double* start = &values[i / inner * length * inner + i % inner];
    Line line(length);
    for (int64_t k = 0; k < length; ++k) line[k] = start[k * inner];
    rewrite(line);
    for (int64_t k = 0; k < length; ++k) start[k * inner] = line[k];
  }
  return values;
}

void LogSoftmax(Line& line) {
  double sum = 0;
  for (const double x : line) sum += std::exp(x);
  for (double& x : line) x -= std::log(sum);
}

void Softmax(Line& line) {
  LogSoftmax(line);
  for (double& x : line) x = std::exp(x);
}

void Standardize(Line& line) {
  const auto count = static_cast<double>(line.size());
  double mean = 0;
  double variance = 0;
  for (const double x : line) mean += x / count;
  for (const double x : line) variance += (x - mean) * (x - mean) / count;
  for (double& x : line) x = (x - mean) / std::sqrt(variance + 1e-5F);
}

// The elements of `parameter`, seen as of `own` shape and broadcast to `shape`.
std::vector<double> Broadcast(const OrtValue& parameter, const Dims& own, const Dims& shape) {
  const std::vector<double> values = Doubles(parameter);
  std::vector<double> broadcast(shape.Product());
  for (int64_t i = 0; i < shape.Product(); ++i)
    broadcast[i] = values[BroadcastIndex(i, shape, own)];
  return broadcast;
}

// The inputs are near 1 in size, so that one tolerance is both absolute and relative.
void ExpectOutput(const NodeCase& node, const std::vector<double>& expected) {
  const OrtValue& x = node.inputs[0];
  const double tolerance = 2 * ToleranceOf(x.type());
  EXPECT_TRUE(
      Near(Evaluate(node), MakeTensor(x.type(), Dims(x.shape()), expected), tolerance, tolerance))
      << node.op_type << " of " << DataTypeName(x.type()) << ToString(x.shape());
}

void ForEachTargetAndType(const std::function<void(DataType)>& body) {
  ForEachSimdTarget([&] { std::ranges::for_each(kFloatTypes, body); });
}

TEST(SoftmaxTest, MatchesPlainLoopAlongEveryAxis) {
  ForEachTargetAndType([](DataType type) {
    for (const Dims& shape : {Dims{3, 5, 13}, Dims{2, 130, 131}, Dims{1, 1, 1}}) {
      const OrtValue x = RandomTensor(type, shape, 1, -3, 3);
      for (int axis = 0; axis < 3; ++axis) {
        ExpectOutput({"Softmax", {x}, {{"axis", int64_t{axis}}}},
                     MapLines(x, axis, axis + 1, Softmax));
        ExpectOutput({"LogSoftmax", {x}, {{"axis", int64_t{axis - 3}}}},
                     MapLines(x, axis, axis + 1, LogSoftmax));
      }
    }
  });
}

TEST(SoftmaxTest, DefaultAxisAndMeaningChangedInOpset13) {
  const OrtValue x = RandomTensor(kFloat32, {2, 3, 4}, 1);
  ExpectOutput({.op_type = "Softmax", .inputs = {x}, .opset = 12}, MapLines(x, 1, 3, Softmax));
  ExpectOutput({.op_type = "Softmax", .inputs = {x}, .opset = 13}, MapLines(x, 2, 3, Softmax));
}

TEST(SoftmaxTest, MaskedAndHugeElements) {
  const auto expect = [](DataType type, const Line& x, const Line& y) {
    EXPECT_TRUE(Near(Evaluate({"Softmax", {List(type, x)}}), List(type, y)));
    const OrtValue columns = MakeTensor(type, {3, 2}, {x[0], 0, x[1], -kInf, x[2], -kInf});
    EXPECT_TRUE(Near(Evaluate({"Softmax", {columns}, {{"axis", int64_t{0}}}}),
                     MakeTensor(type, {3, 2}, {y[0], 1, y[1], 0, y[2], 0})));
  };
  ForEachTargetAndType([&](DataType type) {
    expect(type, {-kInf, 5, 5}, {0, 0.5, 0.5});
    expect(type, {60000, -60000, 60000}, {0.5, 0, 0.5});
    expect(type, {-kInf, -kInf, -kInf}, {kNaN, kNaN, kNaN});
    expect(type, {1, kNaN, 2}, {kNaN, kNaN, kNaN});
    EXPECT_TRUE(Near(Evaluate({"LogSoftmax", {List(type, {-kInf, 0, -1024})}}),
                     List(type, {-kInf, 0, -1024})));
  });
}

TEST(LayerNormalizationTest, MatchesPlainLoopForAnyBroadcastOfScaleAndBias) {
  const Dims shape = {4, 3, 45};
  const Dims shapes[] = {{45}, {3, 45}, {}, {3, 1}, {4, 1, 45}, {4, 3, 45}};
  ForEachTargetAndType([&](DataType type) {
    const OrtValue x = RandomTensor(type, shape, 1);
    for (const Dims& own : shapes) {
      const OrtValue scale = RandomTensor(type, own, 2);
      const OrtValue bias = RandomTensor(type, {45}, 3);
      const std::vector<double> scales = Broadcast(scale, own, shape);
      const std::vector<double> biases = Broadcast(bias, {45}, shape);
      for (int axis = 0; axis < 3; ++axis) {
        std::vector<double> y = MapLines(x, axis, 3, Standardize);
        for (size_t i = 0; i < y.size(); ++i) y[i] *= scales[i];
        ExpectOutput({"LayerNormalization", {x, scale}, {{"axis", int64_t{axis}}}}, y);
        for (size_t i = 0; i < y.size(); ++i) y[i] += biases[i];
        ExpectOutput({"LayerNormalization", {x, scale, bias}, {{"axis", int64_t{axis}}}}, y);
      }
    }
  });
}

TEST(LayerNormalizationTest, GivesStatisticsInFloat) {
  for (const DataType type : kFloatTypes) {
    const std::vector<OrtValue> outputs =
        ValueOrThrow(RunNode({"LayerNormalization",
                              {MakeTensor(type, {2, 2}, {1, 5, -8, 0}), List(type, {1, 1})},
                              {{"epsilon", 0.0F}},
                              3}));
    EXPECT_TRUE(Near(outputs[1], MakeTensor(kFloat32, {2, 1}, {3, -4})));
    EXPECT_TRUE(Near(outputs[2], MakeTensor(kFloat32, {2, 1}, {0.5, 0.25})));
  }
}

TEST(LayerNormalizationTest, LargeMeanDoesNotCancelTheVariance) {
  const OrtValue x = MakeTensor(kFloat32, {4}, {10001, 9999, 10001, 9999});
  ExpectOutput({"LayerNormalization", {x, MakeTensor(kFloat32, {}, {1})}},
               MapLines(x, 0, 1, Standardize));
}

TEST(LayerNormalizationTest, EmptyRowsHaveNoMean) {
  const std::vector<OrtValue> outputs =
      ValueOrThrow(RunNode({"LayerNormalization",
                            {MakeTensor(kFloat32, {2, 0}, {}), MakeTensor(kFloat32, {0}, {})},
                            {},
                            2}));
  EXPECT_TRUE(Near(outputs[1], MakeTensor(kFloat32, {2, 1}, {kNaN, kNaN})));
}

TEST(RmsNormalizationTest, MatchesPlainLoopAndGivesTheTypeOfTheScale) {
  const Dims shape = {70, 3, 91};
  ForEachTargetAndType([&](DataType type) {
    const OrtValue x = RandomTensor(type, shape, 1);
    for (const DataType scale_type : {type, type == kFloat32 ? kFloat16 : kFloat32}) {
      for (const int axis : {1, 2}) {
        const OrtValue scale = RandomTensor(scale_type, shape.Slice(axis, 3), 2);
        const OrtValue y = Evaluate({"RMSNormalization", {x, scale}, {{"axis", int64_t{axis}}}});
        EXPECT_TRUE(Matches(y, scale_type, shape, PlainNorm(Doubles(x), false, 1e-5F, scale)));
      }
    }
  });
}

TEST(RmsNormalizationTest, SimplifiedFormGivesTheInverseRoot) {
  const std::vector<OrtValue> outputs =
      ValueOrThrow(RunNode({"SimplifiedLayerNormalization",
                            {MakeTensor(kFloat16, {2, 2}, {2, -2, 4, 4}), List(kFloat16, {1, 3})},
                            {{"epsilon", 0.0F}},
                            2}));
  EXPECT_TRUE(Near(outputs[0], MakeTensor(kFloat16, {2, 2}, {1, -3, 1, 3})));
  EXPECT_TRUE(Near(outputs[1], MakeTensor(kFloat32, {2, 1}, {0.5, 0.25})));
}

TEST(RmsNormalizationTest, ALargerScaleIsAFailedPrecondition) {
  EXPECT_TRUE(absl::IsFailedPrecondition(
      RunNode({"RMSNormalization", {List(kFloat32, {1}), List(kFloat32, {1, 2})}}).status()));
}

TEST(InstanceNormalizationTest, MatchesPlainLoop) {
  const Dims shape = {3, 20, 19, 21};
  ForEachTargetAndType([&](DataType type) {
    const NodeCase node = {
        "InstanceNormalization",
        {RandomTensor(type, shape, 1), RandomTensor(type, {20}, 2), RandomTensor(type, {20}, 3)}};
    const std::vector<double> scale = Broadcast(node.inputs[1], {20, 1, 1}, shape);
    const std::vector<double> bias = Broadcast(node.inputs[2], {20, 1, 1}, shape);
    std::vector<double> y = MapLines(node.inputs[0], 2, 4, Standardize);
    for (size_t i = 0; i < y.size(); ++i) y[i] = y[i] * scale[i] + bias[i];
    ExpectOutput(node, y);
  });
}

// `own` is the shape that broadcasts the parameters to the input.
void ExpectBatchNormalization(NodeCase node, DataType type, const Dims& shape, const Dims& own,
                              const Dims& parameter) {
  node.inputs = {RandomTensor(type, shape, 1)};
  std::array<std::vector<double>, 4> p;
  for (uint32_t k = 0; k < p.size(); ++k) {
    node.inputs.push_back(RandomTensor(k < 2 ? type : kFloat32, parameter, k + 2, 0.5, 1.5));
    p[k] = Broadcast(node.inputs.back(), own, shape);
  }
  std::vector<double> y = Doubles(node.inputs[0]);
  for (size_t i = 0; i < y.size(); ++i) {
    y[i] = (y[i] - p[2][i]) / std::sqrt(p[3][i] + 1e-5F) * p[0][i] + p[1][i];
  }
  ExpectOutput(node, y);
}

TEST(BatchNormalizationTest, MatchesPlainLoop) {
  ForEachTargetAndType([](DataType type) {
    const NodeCase node = {"BatchNormalization"};
    ExpectBatchNormalization(node, type, {2, 5, 7, 7}, {5, 1, 1}, {5});
    ExpectBatchNormalization(node, type, {3, 37}, {37}, {37});
    ExpectBatchNormalization(node, type, {9}, {1}, {1});
    ExpectBatchNormalization({"BatchNormalization", {}, {{"spatial", int64_t{0}}}, 1, 7}, type,
                             {2, 3, 4}, {3, 4}, {3, 4});
  });
}

TEST(LrnTest, MatchesPlainLoop) {
  ForEachTargetAndType([](DataType type) {
    const OrtValue x = RandomTensor(type, {2, 7, 9, 15}, 1);
    for (const int64_t size : {1, 4, 5, 99}) {
      for (const float beta : {0.75F, 0.4F}) {
        const auto lrn = [&](Line& line) {
          const Line before = line;
          for (int64_t c = 0; c < 7; ++c) {
            double sum = 0;
            for (int64_t k = c - (size - 1) / 2; k <= c + size / 2; ++k) {
              if (k >= 0 && k < 7) sum += before[k] * before[k];
            }
            line[c] /= std::pow(2 + 0.5 / static_cast<double>(size) * sum, beta);
          }
        };
        ExpectOutput(
            {"LRN", {x}, {{"size", size}, {"alpha", 0.5F}, {"beta", beta}, {"bias", 2.0F}}},
            MapLines(x, 1, 2, lrn));
      }
    }
  });
}

TEST(NormalizationTest, NamesWhatIsWrong) {
  const OrtValue x = RandomTensor(kFloat32, {2, 3}, 1);
  const OrtValue two = MakeTensor(kFloat32, {2}, {1, 1});
  const OrtValue three = MakeTensor(kFloat32, {3}, {1, 1, 1});
  const std::vector<OrtValue> batch = {x, three, three, three, three};
  EXPECT_THAT(RunNode({"Softmax", {x}, {{"axis", int64_t{2}}}}), FailsWith("axis 2"));
  EXPECT_THAT(RunNode({"LayerNormalization", {x, two}}), FailsWith("cannot be broadcast"));
  EXPECT_THAT(RunNode({"LayerNormalization", {three, x}}), FailsWith("larger than [3]"));
  EXPECT_THAT(RunNode({"InstanceNormalization", {x, three, two}}), FailsWith("input 2 is [2]"));
  EXPECT_THAT(RunNode({"BatchNormalization", {x, three, three, three, two}}), FailsWith("input 4"));
  EXPECT_THAT(RunNode({"BatchNormalization", batch, {{"training_mode", int64_t{1}}}}),
              FailsWith("training mode"));
  EXPECT_THAT(RunNode({"BatchNormalization", batch, {}, 5, 9}), FailsWith("training mode"));
  EXPECT_THAT(RunNode({"LRN", {x}, {{"size", int64_t{0}}}}), FailsWith("size must be positive"));
  EXPECT_THAT(RunNode({"LRN", {two}, {{"size", int64_t{1}}}}), FailsWith("channel axis"));
}

}  // namespace
}  // namespace tenon::test
