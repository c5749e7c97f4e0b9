#include <cmath>
#include <random>
#include <string>

#include "onnxruntime_test/providers/cpu/plain_norm.h"

namespace tenon::test {
namespace {

using enum DataType;
using Attributes = decltype(NodeCase::attributes);

Dims AllButLast(const Dims& dims) { return dims.Slice(0, dims.size() - 1); }

// The row of `table` that is broadcast to row `index` of a tensor of `shape`.
std::span<const double> RowFor(const std::vector<double>& table, const Dims& own, const Dims& shape,
                               int64_t index) {
  const int64_t row = BroadcastIndex(index, AllButLast(shape), AllButLast(own));
  return std::span(table).subspan(row * own.back(), own.back());
}

// The tables broadcast to all but the last axis of `shape`.
std::vector<double> PlainRotary(const std::vector<double>& x, const Dims& shape,
                                const OrtValue& cos, const OrtValue& sin, bool interleaved,
                                bool full_tables) {
  const std::vector<double> cosines = Doubles(cos);
  const std::vector<double> sines = Doubles(sin);
  const int64_t pairs = cos.shape().back() / (full_tables ? 2 : 1);
  std::vector<double> y = x;
  for (int64_t head = 0; head < AllButLast(shape).Product(); ++head) {
    const auto c = RowFor(cosines, Dims(cos.shape()), shape, head);
    const auto s = RowFor(sines, Dims(sin.shape()), shape, head);
    const int64_t start = head * shape.back();
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int64_t a = interleaved ? 2 * pair : pair;
      const int64_t b = interleaved ? a + 1 : a + pairs;
      const int64_t of_a = full_tables ? a : pair;
      const int64_t of_b = full_tables ? b : pair;
      y[start + a] = x[start + a] * c[of_a] - x[start + b] * s[of_a];
      y[start + b] = x[start + b] * c[of_b] + x[start + a] * s[of_b];
    }
  }
  return y;
}

// The rows of `table` at `positions`, as a tensor of `shape`.
OrtValue RowsAt(const OrtValue& table, const std::vector<int64_t>& positions, const Dims& shape) {
  const std::vector<double> all = Doubles(table);
  std::vector<double> rows;
  for (const int64_t position : positions) {
    const auto first = all.begin() + position * shape.back();
    rows.insert(rows.end(), first, first + shape.back());
  }
  return MakeTensor(table.type(), shape, rows);
}

OrtValue Floats(const Dims& shape) { return RandomTensor(kFloat32, shape, 1); }

void ExpectRandomCase(DataType type, uint32_t seed) {
  SCOPED_TRACE(seed);
  std::mt19937 engine(seed);
  const auto pick = [&](int64_t low, int64_t high) -> int64_t {
    return low + engine() % (high - low + 1);
  };
  const auto random = [&](const Dims& shape) { return RandomTensor(type, shape, engine()); };
  const bool interleaved = seed % 2 == 1;
  const bool full_tables = seed / 2 % 2 == 1;
  const std::string norm = std::array{"none", "rms", "layer"}[seed / 4 % 3];
  const int64_t pairs = pick(2, 40);
  const int64_t size = 2 * pairs + pick(0, 1) * pick(1, 9);
  const int64_t width = full_tables ? 2 * pairs : pairs;
  const int64_t batch = pick(1, 3);
  const int64_t tokens = pick(1, 30);
  const bool heads_first = pick(0, 1) == 1;
  const auto shape_of = [&](int64_t sequences, int64_t heads, int64_t last) {
    return heads_first ? Dims{sequences, heads, tokens, last}
                       : Dims{sequences, tokens, heads, last};
  };

  NodeCase node = {"tenon.Rotary",
                   {random(shape_of(batch, pick(1, 9), size)), random(shape_of(batch, 1, width)),
                    random(shape_of(1, 1, width).Slice(pick(0, 1), 4)),
                    random(shape_of(batch, pick(1, 3), size))},
                   {{"interleaved", int64_t{interleaved}},
                    {"full_tables", int64_t{full_tables}},
                    {"norm", norm},
                    {"epsilon", 0.01F}},
                   2};
  for (int i = 0; norm != "none" && i < 2; ++i) {
    node.inputs.push_back(random({size}));
    node.inputs.push_back(pick(0, 1) == 1 ? random({size}) : OrtValue());
  }
  const std::vector<OrtValue> outputs = ValueOrThrow(RunNode(node));
  for (const int i : {0, 1}) {
    const OrtValue& input = node.inputs[3 * i];
    std::vector<double> x = Doubles(input);
    if (norm != "none") {
      x = PlainNorm(x, norm == "layer", 0.01F, node.inputs[4 + 2 * i], node.inputs[5 + 2 * i]);
    }
    const Dims shape(input.shape());
    EXPECT_TRUE(
        Matches(outputs[i], type, shape,
                PlainRotary(x, shape, node.inputs[1], node.inputs[2], interleaved, full_tables)));
  }
}

TEST(Rotary, MatchesPlainLoopOnRandomShapes) {
  ForEachSimdTarget([] {
    uint32_t seed = 0;
    for (const DataType type : kModelFloatTypes) {
      for (int i = 0; i < 24; ++i) ExpectRandomCase(type, seed++);
    }
  });
}

TEST(Rotary, TurnsAQuarter) {
  NodeCase node = {
      "tenon.Rotary",
      {List(kFloat32, {1, 2, 3, 4, 5}), List(kFloat32, {0, 0}), List(kFloat32, {1, 1})}};
  EXPECT_TRUE(Near(Evaluate(node), List(kFloat32, {-3, -4, 1, 2, 5})));
  node.attributes = {{"interleaved", int64_t{1}}};
  EXPECT_TRUE(Near(Evaluate(node), List(kFloat32, {-2, 1, -4, 3, 5})));
}

TEST(Rotary, EmptyOperands) {
  const OrtValue x = Floats({3, 4});
  EXPECT_TRUE(Near(Evaluate({"tenon.Rotary", {x, Floats({0}), Floats({0})}}), x));
  const OrtValue table = Floats({2});
  const std::vector<OrtValue> outputs =
      ValueOrThrow(RunNode({"tenon.Rotary", {Floats({0, 4}), table, table, x}, {}, 2}));
  EXPECT_TRUE(Near(outputs[1], Evaluate({"tenon.Rotary", {x, table, table}})));
}

TEST(Rotary, ShapesThatDoNotFitAreAFailedPrecondition) {
  const auto misfits = [](const std::vector<Dims>& shapes, const Attributes& attributes = {}) {
    NodeCase node = {"tenon.Rotary", {}, attributes, shapes.size() > 3 ? 2 : 1};
    for (const Dims& shape : shapes) node.inputs.push_back(Floats(shape));
    return absl::IsFailedPrecondition(RunNode(node).status());
  };
  EXPECT_FALSE(misfits({{2, 3, 8}, {3, 4}, {3, 4}, {1, 3, 8}}));
  EXPECT_TRUE(misfits({{2, 3, 8}, {3, 5}, {3, 5}}));
  EXPECT_TRUE(misfits({{2, 3, 8}, {3, 4}, {3, 2}}));
  EXPECT_TRUE(misfits({{2, 1, 8}, {3, 4}, {3, 4}}));
  EXPECT_TRUE(misfits({{3, 8}, {1, 3, 4}, {3, 4}}));
  EXPECT_TRUE(misfits({{3, 8}, {}, {}}));
  EXPECT_TRUE(misfits({{3, 8}, {3, 4}, {3, 4}, {2, 8}}));
  EXPECT_TRUE(misfits({{3, 8}, {3, 4}, {3, 4}, {3, 10}}));
  EXPECT_TRUE(misfits({{3, 8}, {3, 1}, {3, 1}}, {{"full_tables", int64_t{1}}}));
  EXPECT_TRUE(misfits({{8}, {4}, {4}, {8}, {8}, {8}, {1}}, {{"norm", std::string("rms")}}));
}

TEST(Rotary, RefusesIncompleteNodes) {
  const OrtValue x = Floats({4});
  const OrtValue table = Floats({2});
  const auto with_norm = [&](const std::string& name) {
    return RunNode({"tenon.Rotary", {x, table, table}, {{"norm", name}}});
  };
  EXPECT_THAT(with_norm("rms"), FailsWith("input 4, the scale of a norm, is missing"));
  EXPECT_THAT(with_norm("batch"), FailsWith("norm \"batch\""));
  EXPECT_THAT(RunNode({"tenon.Rotary", {x, table, table, {}, x}}), FailsWith("but no norm"));
  EXPECT_THAT(RunNode({"tenon.Rotary", {x, table, table}, {}, 2}), FailsWith("but no K"));
}

void ExpectEmbeddings(DataType type, bool interleaved, bool heads_first, int64_t pairs) {
  constexpr int64_t kHeads = 5;
  constexpr int64_t kSize = 22;
  const OrtValue cos = RandomTensor(type, {9, pairs}, 1);
  const OrtValue sin = RandomTensor(type, {9, pairs}, 2);
  const Dims heads = heads_first ? Dims{2, kHeads, 3, kSize} : Dims{2, 3, kHeads, kSize};
  const Dims shape = heads_first ? heads : Dims{2, 3, kHeads * kSize};
  const OrtValue x = RandomTensor(type, shape, 3);
  const Attributes attributes = {{"interleaved", int64_t{interleaved}},
                                 {"num_heads", kHeads},
                                 {"rotary_embedding_dim", 2 * pairs % kSize}};
  const auto expect = [&](const char* op_type, const std::vector<OrtValue>& inputs,
                          const std::vector<int64_t>& positions) {
    const Dims rows = heads_first ? Dims{2, 1, 3, pairs} : Dims{2, 3, 1, pairs};
    EXPECT_TRUE(Matches(Evaluate({op_type, inputs, attributes}), type, shape,
                        PlainRotary(Doubles(x), heads, RowsAt(cos, positions, rows),
                                    RowsAt(sin, positions, rows), interleaved, false)))
        << op_type;
  };
  const std::vector<int64_t> positions = {8, 0, 3, 3, 1, 7};
  const OrtValue ids = MakeTensor<int64_t>({2, 3}, positions);
  expect("RotaryEmbedding", {x, cos, sin, ids}, positions);
  expect("RotaryEmbedding", {x, cos, sin, MakeTensor<int64_t>({1, 3}, {4, 2, 5})},
         {4, 2, 5, 4, 2, 5});
  expect("RotaryEmbedding",
         {x, RowsAt(cos, positions, {2, 3, pairs}), RowsAt(sin, positions, {2, 3, pairs})},
         positions);
  expect("com.microsoft.RotaryEmbedding", {x, ids, cos, sin}, positions);
  expect("com.microsoft.RotaryEmbedding", {x, Ints({6}), cos, sin}, {6, 7, 8, 6, 7, 8});
}

TEST(RotaryEmbedding, EveryFormMatchesPlainLoop) {
  for (const DataType type : kModelFloatTypes) {
    for (const bool interleaved : {false, true}) {
      for (const bool heads_first : {false, true}) {
        for (const int64_t pairs : {1, 11}) ExpectEmbeddings(type, interleaved, heads_first, pairs);
      }
    }
  }
}

TEST(RotaryEmbedding, TheContributedOneTakesTheHeadSizeFromTheTables) {
  NodeCase node = {"com.microsoft.RotaryEmbedding",
                   {Floats({1, 2, 12}), Ints({1}), Floats({3, 2}), Floats({3, 2})}};
  const OrtValue inferred = Evaluate(node);
  node.attributes = {{"num_heads", int64_t{3}}};
  EXPECT_TRUE(Near(inferred, Evaluate(node)));
}

TEST(RotaryEmbedding, RefusesPositionsOutsideTheTables) {
  const auto run = [](const Dims& shape, const std::vector<int64_t>& positions) {
    return RunNode(
        {"com.microsoft.RotaryEmbedding",
         {Floats({1, 2, 4}), MakeTensor(shape, positions), Floats({5, 2}), Floats({5, 2})}});
  };
  EXPECT_THAT(run({1, 2}, {0, 5}),
              FailsWith("position 5 is outside the rotary tables, which have 5 rows"));
  EXPECT_THAT(run({1, 2}, {-1, 0}), FailsWith("position -1 is outside"));
  EXPECT_THAT(run({1}, {4}), FailsWith("position 5 is outside"));
  EXPECT_THAT(run({1}, {INT64_MAX}), FailsWith("is outside"));
  EXPECT_THAT(run({2}, {0, 1}), FailsWith("position_ids is [2] but must be [1,2]"));
}

TEST(RotaryEmbedding, RefusesWrongShapes) {
  const auto run = [](const Dims& x, const Dims& table, const Attributes& attributes = {}) {
    return RunNode({"RotaryEmbedding", {Floats(x), Floats(table), Floats(table)}, attributes});
  };
  EXPECT_THAT(run({2, 8}, {1, 2, 4}), FailsWith("3 or 4 axes"));
  EXPECT_THAT(run({1, 2, 8}, {1, 2, 4}), FailsWith("needs the attribute num_heads"));
  EXPECT_THAT(run({1, 2, 8}, {1, 2, 1}, {{"num_heads", int64_t{3}}}), FailsWith("does not divide"));
  EXPECT_THAT(run({1, 1, 2, 8}, {2, 4}), FailsWith("one shape of 3 axes"));
  EXPECT_THAT(run({1, 1, 2, 8}, {1, 3, 4}), FailsWith("do not suit"));
  EXPECT_THAT(run({1, 1, 2, 8}, {1, 2, 3}), FailsWith("cannot rotate 8 elements"));
  EXPECT_THAT(run({1, 1, 2, 8}, {1, 2, 5}, {{"rotary_embedding_dim", int64_t{10}}}),
              FailsWith("cannot rotate 10 elements of a head of 8"));
}

}  // namespace
}  // namespace tenon::test
