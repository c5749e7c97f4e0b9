#include <random>

#include "onnxruntime_test/providers/cpu/plain_norm.h"

namespace tenon::test {
namespace {

using enum DataType;

constexpr char kSkip[] = "com.microsoft.SkipLayerNormalization";
constexpr char kSkipRms[] = "com.microsoft.SkipSimplifiedLayerNormalization";
constexpr char kEmbed[] = "com.microsoft.EmbedLayerNormalization";

OrtValue Floats(const Dims& shape) { return RandomTensor(kFloat32, shape, 1); }

void AddBroadcast(std::vector<double>& sum, const Dims& shape, const OrtValue& term) {
  if (!term.has_value()) return;
  const std::vector<double> values = Doubles(term);
  for (int64_t i = 0; i < shape.Product(); ++i) {
    sum[i] += values[BroadcastIndex(i, shape, Dims(term.shape()))];
  }
}

void ExpectRandomSkip(DataType type, uint32_t seed) {
  SCOPED_TRACE(seed);
  std::mt19937 engine(seed);
  const auto pick = [&](int64_t low, int64_t high) -> int64_t {
    return low + engine() % (high - low + 1);
  };
  const auto random = [&](const Dims& shape) { return RandomTensor(type, shape, engine()); };
  const bool centres = seed % 2 == 1;
  const Dims shape = Dims{pick(1, 2), pick(1, 3), pick(1, 30), pick(4, 600)}.Slice(pick(0, 2), 4);
  Dims skip = shape.Slice(pick(0, 1), shape.size());
  if (skip.size() > 1 && pick(0, 2) == 0) skip[0] = 1;
  const OrtValue gamma = random({shape.back()});
  const OrtValue beta = centres && pick(0, 1) == 1 ? random({shape.back()}) : OrtValue();
  const OrtValue bias = seed / 2 % 2 == 1 ? random({shape.back()}) : OrtValue();

  NodeCase node = {
      centres ? kSkip : kSkipRms, {random(shape), random(skip), gamma}, {{"epsilon", 0.01F}}, 4};
  if (centres) node.inputs.push_back(beta);
  node.inputs.push_back(bias);
  std::vector<double> sum = Doubles(node.inputs[0]);
  AddBroadcast(sum, shape, node.inputs[1]);
  AddBroadcast(sum, shape, bias);

  const std::vector<OrtValue> outputs = ValueOrThrow(RunNode(node));
  EXPECT_TRUE(Matches(outputs[0], type, shape, PlainNorm(sum, centres, 0.01F, gamma, beta)));
  EXPECT_TRUE(Matches(outputs[3], type, shape, sum));
  node.outputs = 1;
  EXPECT_TRUE(Near(Evaluate(node), outputs[0]));
}

TEST(SkipNormalization, MatchesPlainLoopOnRandomShapes) {
  ForEachSimdTarget([] {
    uint32_t seed = 0;
    for (const DataType type : kModelFloatTypes) {
      for (int i = 0; i < 12; ++i) ExpectRandomSkip(type, seed++);
    }
  });
}

TEST(SkipNormalization, GivesStatisticsInFloat) {
  const std::vector<OrtValue> outputs =
      ValueOrThrow(RunNode({kSkip,
                            {MakeTensor(kFloat16, {2, 2}, {0, 4, -9, -1}), List(kFloat16, {1, 1}),
                             List(kFloat16, {1, 1})},
                            {},
                            3}));
  EXPECT_TRUE(Near(outputs[1], MakeTensor(kFloat32, {2, 1}, {3, -4})));
  EXPECT_TRUE(Near(outputs[2], MakeTensor(kFloat32, {2, 1}, {0.5, 0.25})));
}

TEST(SkipNormalization, EmptyRowsHaveNoMean) {
  const OrtValue x = Floats({2, 0});
  EXPECT_TRUE(Near(ValueOrThrow(RunNode({kSkip, {x, x, Floats({0})}, {}, 2}))[1],
                   MakeTensor(kFloat32, {2, 1}, {kNaN, kNaN})));
}

TEST(SkipNormalization, ShapesThatDoNotFitAreAFailedPrecondition) {
  const auto misfits = [](const Dims& x, const Dims& skip, const Dims& gamma) {
    return absl::IsFailedPrecondition(
        RunNode({kSkipRms, {Floats(x), Floats(skip), Floats(gamma)}}).status());
  };
  EXPECT_FALSE(misfits({2, 3, 4}, {2, 1, 4}, {4}));
  EXPECT_TRUE(misfits({1, 3, 4}, {2, 3, 4}, {4}));
  EXPECT_TRUE(misfits({3, 4}, {1, 3, 4}, {4}));
  EXPECT_TRUE(misfits({3, 4}, {2, 4}, {4}));
  EXPECT_TRUE(misfits({3, 4}, {3, 1}, {4}));
  EXPECT_TRUE(misfits({3, 4}, {3, 4}, {1}));
  EXPECT_TRUE(misfits({}, {}, {}));
}

NodeCase Embedding(DataType type, const Dims& ids, int64_t hidden) {
  return {kEmbed,
          {RandomTensor(kInt32, ids, 1, 0, 50), RandomTensor(kInt32, ids, 2, 0, 2),
           RandomTensor(type, {50, hidden}, 3), RandomTensor(type, {70, hidden}, 4),
           RandomTensor(type, {2, hidden}, 5), RandomTensor(type, {hidden}, 6),
           RandomTensor(type, {hidden}, 7), OrtValue(), OrtValue()},
          {},
          3};
}

void ExpectEmbedding(const NodeCase& node) {
  const std::vector<OrtValue>& in = node.inputs;
  const Dims shape = {in[0].shape()[0], in[0].shape()[1], in[2].shape()[1]};
  std::vector<double> sum(shape.Product());
  const auto add_rows = [&](const OrtValue& table, const OrtValue& ids) {
    const std::vector<double> values = Doubles(table);
    const std::vector<double> rows = ids.has_value() ? Doubles(ids) : std::vector<double>();
    for (int64_t i = 0; i < shape.Product(); ++i) {
      const int64_t token = i / shape[2];
      const int64_t row = rows.empty() ? token % shape[1] : rows[token % rows.size()];
      sum[i] += values[row * shape[2] + i % shape[2]];
    }
  };
  add_rows(in[2], in[0]);
  add_rows(in[3], in[8]);
  if (in[4].has_value()) add_rows(in[4], in[1]);
  const std::vector<OrtValue> outputs = ValueOrThrow(RunNode(node));
  EXPECT_TRUE(Matches(outputs[0], in[2].type(), shape, PlainNorm(sum, true, 1e-12, in[5], in[6])));
  EXPECT_TRUE(Matches(outputs[2], in[2].type(), shape, sum));
}

TEST(EmbedNormalization, MatchesPlainLoop) {
  for (const DataType type : kModelFloatTypes) {
    NodeCase node = Embedding(type, {3, 70}, 203);
    ExpectEmbedding(node);
    node.inputs[8] = RandomTensor(kInt32, {3, 70}, 8, 0, 70);
    ExpectEmbedding(node);
    node.inputs[8] = RandomTensor(kInt32, {1, 70}, 9, 0, 70);
    node.inputs[1] = node.inputs[4] = OrtValue();
    ExpectEmbedding(node);
  }
}

TEST(EmbedNormalization, CountsTheOnesOfTheMask) {
  NodeCase node = Embedding(kFloat32, {2, 3}, 4);
  EXPECT_TRUE(Near(ValueOrThrow(RunNode(node))[1], List(kInt32, {0, 0})));
  node.inputs[7] = MakeTensor<int32_t>({2, 3}, {1, 0, 1, 0, 2, 1});
  EXPECT_TRUE(Near(ValueOrThrow(RunNode(node))[1], List(kInt32, {2, 1})));
}

TEST(EmbedNormalization, RefusesWrongIdsAndShapes) {
  const auto with = [](int input, const OrtValue& value) {
    NodeCase node = Embedding(kFloat32, {1, 2}, 4);
    node.inputs[input] = value;
    return RunNode(node);
  };
  const auto ids = [](int32_t second) { return MakeTensor<int32_t>({1, 2}, {0, second}); };
  EXPECT_THAT(with(0, ids(50)), FailsWith("word id 50 is outside its table, which has 50 rows"));
  EXPECT_THAT(with(1, ids(2)), FailsWith("segment id 2 is outside"));
  EXPECT_THAT(with(8, ids(-1)), FailsWith("position id -1 is outside"));
  EXPECT_THAT(with(3, Floats({1, 4})), FailsWith("2 tokens but position_embedding has only 1"));
  EXPECT_THAT(with(3, Floats({9, 5})), FailsWith("input 3 is [9,5] but must be [9,4]"));
  EXPECT_THAT(with(2, Floats({4})), FailsWith("must be a matrix"));
  EXPECT_THAT(with(7, MakeTensor<int32_t>({1, 1}, {1})), FailsWith("must be [1,2]"));
  EXPECT_THAT(with(1, {}), FailsWith("must come together"));
  EXPECT_THAT(with(6, {}), FailsWith("input 6 is missing"));
}

}  // namespace
}  // namespace tenon::test
