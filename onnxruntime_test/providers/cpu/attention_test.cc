#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "onnxruntime_test/support/plain_attention.h"

namespace tenon::test {
namespace {

using enum DataType;
using Axes = std::vector<int64_t>;

constexpr double kLowest = std::numeric_limits<float>::lowest();

// A node of tenon.Attention, with its operands as [batch, head, position, element].
struct Fused {
  struct Sizes {
    int64_t batch = 2;
    int64_t heads = 4;
    int64_t kv_heads = 2;
    int64_t queries = 1;
    int64_t keys = 1;
    int64_t past = 0;
    int64_t key_size = 16;
    int64_t value_size = 16;
  };

  explicit Fused(const Sizes& s, DataType element = kFloat32, uint32_t seed = 0)
      : type(element),
        q(Grid::Random(type, {s.batch, s.heads, s.queries, s.key_size}, seed, 2)),
        k(Grid::Random(type, {s.batch, s.kv_heads, s.keys, s.key_size}, seed + 1)),
        v(Grid::Random(type, {s.batch, s.kv_heads, s.keys, s.value_size}, seed + 2)),
        past_k(Grid::Random(type, {s.batch, s.kv_heads, s.past, s.key_size}, seed + 3)),
        past_v(Grid::Random(type, {s.batch, s.kv_heads, s.past, s.value_size}, seed + 4)),
        has_past(s.past > 0) {}

  NodeCase Node() const {
    return {.op_type = "tenon.Attention",
            .inputs = {q.As(type), k.As(type, kv_axes), v.As(type, kv_axes), bias, keep,
                       has_past ? past_k.As(type, kv_axes) : OrtValue(),
                       has_past ? past_v.As(type, kv_axes) : OrtValue(),
                       beams.empty() ? OrtValue() : Ints(beams)},
            .attributes = {{"kv_axes", kv_axes},
                           {"output_axes", output_axes},
                           {"scale", 0.25F},
                           {"softcap", softcap},
                           {"fill", fill},
                           {"nan_to_zero", int64_t{nan_to_zero}}},
            .outputs = outputs};
  }

  OrtValue Expected() const {
    const Grid addends = bias.has_value() ? Grid(bias) : Grid(Dims{1, 1, 1, 1});
    const Grid kept = keep.has_value() ? Grid(keep) : Grid({1, 1, 1, 1}, [](auto...) { return 1; });
    const PlainAttention plain = {
        .scale = 0.25,
        .softcap = softcap,
        .mask =
            [&](int64_t b, int64_t h, int64_t i, int64_t t, double score) {
              return (kept(b, h, i, t) != 0 ? score : fill) + addends(b, h, i, t);
            },
        .empty_row = nan_to_zero ? 0 : NAN};
    return plain(q, Extend(past_k, k, beams), Extend(past_v, v, beams)).As(type, output_axes);
  }

  void Check() const {
    const NodeCase node = Node();
    const OrtValue expected = Expected();
    ForEachSimdTarget([&] {
      const std::vector<OrtValue> results = ValueOrThrow(RunNode(node));
      EXPECT_TRUE(Matches(results[0], expected));
      if (outputs == 1) return;
      EXPECT_TRUE(Near(results[1], Extend(past_k, k, beams).As(type, kv_axes)));
      EXPECT_TRUE(Near(results[2], Extend(past_v, v, beams).As(type, kv_axes)));
    });
  }

  DataType type;
  Grid q;
  Grid k;
  Grid v;
  Grid past_k;
  Grid past_v;
  bool has_past;
  OrtValue bias;
  OrtValue keep;
  std::vector<int64_t> beams;
  Axes kv_axes = {0, 1, 2};
  Axes output_axes = {0, 1, 2};
  float softcap = 0;
  float fill = -INFINITY;
  bool nan_to_zero = false;
  int outputs = 1;
};

TEST(FusedAttention, MatchesTheDefinitionOnRandomNodes) {
  for (uint32_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 engine(seed);
    const auto pick = [&]<typename T>(std::initializer_list<T> choices) {
      return choices.begin()[engine() % choices.size()];
    };
    const auto coin = [&] { return engine() % 2 == 0; };
    Fused::Sizes s = {.batch = pick({1, 2}),
                      .kv_heads = pick({1, 2}),
                      .queries = pick({1, 1, 2, 3, 9, 17, 45}),
                      .keys = pick({1, 3, 31, 64, 70}),
                      .past = pick({0, 0, 1, 66}),
                      .key_size = pick({1, 5, 16, 24, 64}),
                      .value_size = pick({3, 8, 16, 37, 64})};
    s.heads = s.kv_heads * pick({1, 2, 3, 4});
    Fused node(s, pick({kFloat32, kFloat32, kFloat16, kBFloat16}), seed * 8);
    const auto mask_shape = [&] {
      Dims shape = {s.batch, s.heads, s.queries, s.past + s.keys};
      for (int64_t& size : shape) size = engine() % 3 == 0 ? 1 : size;
      return shape.Slice(pick({0, 0, 0, 1, 2, 4}), 4);
    };
    if (coin()) node.bias = RandomTensor(node.type, mask_shape(), seed, -2, 2);
    if (coin()) node.keep = RandomTensor(kBool, mask_shape(), seed, 0, 2);
    node.has_past |= coin();
    for (int64_t b = 0; node.has_past && seed % 2 == 0 && b < s.batch; ++b) {
      node.beams.push_back(static_cast<int64_t>(engine() % (2 * s.batch)) - s.batch);
    }
    node.kv_axes = pick({Axes{0, 1, 2}, Axes{1, 2, 0}, Axes{0, 2, 1}});
    node.output_axes = pick({Axes{0, 1, 2}, Axes{0, 2, 1}});
    node.softcap = pick({0.0F, 0.0F, 1.5F});
    node.fill = pick({-INFINITY, static_cast<float>(kLowest), 0.0F, -1.0F});
    node.nan_to_zero = coin();
    node.outputs = pick({1, 3});
    node.Check();
  }
}

TEST(FusedAttention, SplitsLongContextsAndManyRows) {
  Fused({.batch = 1, .heads = 6, .past = 700, .key_size = 64, .value_size = 64}).Check();
  Fused({.batch = 1, .heads = 13, .kv_heads = 1, .past = 4500}).Check();
  Fused({.batch = 1, .heads = 3, .kv_heads = 1, .queries = 101, .keys = 197}).Check();
}

// Causal, with the first 70 keys as padding, so that the first 70 queries see nothing.
bool Hidden(int64_t i, int64_t t) { return t > i || t < 70; }

TEST(FusedAttention, TakesCausalMasksWithLeftPaddingAsData) {
  const Dims shape = {1, 1, 200, 200};
  for (const double hidden : {kLowest, -kInfinity}) {
    for (const bool nan_to_zero : {false, true}) {
      Fused node({.batch = 1, .heads = 1, .kv_heads = 1, .queries = 200, .keys = 200});
      node.nan_to_zero = nan_to_zero;
      node.bias = Grid(shape, [&](auto, auto, auto i, auto t) {
                    return Hidden(i, t) ? hidden : 0;
                  }).As(kFloat32);
      node.Check();
      node.bias = {};
      node.keep = Grid(shape, [](auto, auto, auto i, auto t) { return !Hidden(i, t); }).As(kBool);
      node.fill = static_cast<float>(hidden);
      node.Check();
    }
  }
}

TEST(FusedAttention, GivesASequenceTheSameBitsInAnyBatch) {
  for (const int64_t queries : {1, 70}) {
    Fused node({.batch = 5, .queries = queries, .keys = 600});
    const std::vector<double> all = Doubles(Evaluate(node.Node()));
    for (Grid* operand : {&node.q, &node.k, &node.v}) {
      operand->shape[0] = 1;
      operand->values.resize(operand->shape.Product());
    }
    const std::vector<double> first = Doubles(Evaluate(node.Node()));
    EXPECT_TRUE(std::ranges::equal(first, std::span(all).first(first.size())));
  }
}

TEST(FusedAttention, DecodesPastChunksThatAreWhollyMasked) {
  for (const int64_t first : {520, 600}) {
    Fused node({.past = 599});
    node.keep =
        Grid({1, 1, 1, 600}, [&](auto, auto, auto, auto t) { return t >= first; }).As(kBool);
    node.Check();
  }
}

TEST(FusedAttention, SkipsNoBlockThatCouldMatter) {
  Fused plain({.batch = 1, .heads = 1, .kv_heads = 1, .queries = 20, .keys = 128});
  const Grid mask({1, 1, 1, 128}, [](auto, auto, auto, auto t) { return t < 64 ? 0 : -1e4; });
  plain.bias = mask.As(kFloat32);
  plain.Check();

  Fused outweighed = plain;
  outweighed.k.values[100 * 16] = 1e8;
  outweighed.Check();
  for (const auto operand : {&Fused::k, &Fused::v}) {
    Fused poisoned = plain;
    (poisoned.*operand).values[100 * 16] = NAN;
    poisoned.Check();
  }
  plain.bias.values<float>()[100] = NAN;
  plain.Check();
}

TEST(FusedAttention, TakesEmptyOperands) {
  Fused({.keys = 0}).Check();
  Fused({.queries = 20, .keys = 0}).Check();
  Fused({.queries = 20, .keys = 3, .key_size = 0}).Check();
  Fused({.keys = 0, .past = 5}).Check();
  Fused no_queries({.queries = 0, .keys = 2, .past = 3});
  no_queries.outputs = 3;
  no_queries.Check();
}

TEST(FusedAttention, GathersAPastOfAnotherBatch) {
  Fused node({.batch = 3, .past = 4});
  node.past_k = Grid::Random(kFloat32, {2, 2, 4, 16}, 7);
  node.past_v = Grid::Random(kFloat32, {2, 2, 4, 16}, 8);
  node.beams = {1, -2, 1};
  node.outputs = 3;
  node.Check();
  node.beams = {0, 2, 0};
  EXPECT_THAT(RunNode(node.Node()), FailsWith("beam_idx[1] is 2 but the past has 2 rows"));
}

TEST(FusedAttention, AppendsToACacheThroughOrigins) {
  constexpr int64_t kPast = 300;
  constexpr int64_t kCapacity = 320;
  for (const auto& [cache_type, kv_axes, added] :
       {std::tuple(kFloat32, Axes{0, 1, 2}, 1), std::tuple(kFloat32, Axes{1, 2, 0}, 11),
        std::tuple(kFloat16, Axes{1, 2, 0}, 2), std::tuple(kFloat16, Axes{0, 1, 2}, 11)}) {
    for (const bool reordered : {false, true}) {
      Fused node({.batch = 3, .queries = added, .keys = added, .past = kPast}, cache_type);
      node.type = kFloat32;
      node.kv_axes = kv_axes;
      node.outputs = 3;
      node.beams = {99, 99, 99};
      BareStep step(node.Node());
      const OrtValue keys = WithRoom(node.past_k, kCapacity).As(cache_type, kv_axes);
      const OrtValue values = WithRoom(node.past_v, kCapacity).As(cache_type, kv_axes);
      step.UseCache(0, keys);
      step.UseCache(1, values);
      std::vector<int32_t> rows(3 * kPast);
      std::ranges::generate(rows, [engine = std::mt19937()]() mutable { return engine() % 3; });
      const Origins origins = reordered ? Origins{rows.data(), kPast} : Origins();
      ThrowIfError(step.Run(origins));

      const auto appended = [&](const Grid& past, const Grid& fresh) {
        return WithRoom(Extend(past, fresh), kCapacity).As(cache_type, node.kv_axes);
      };
      EXPECT_TRUE(Near(keys, appended(node.past_k, node.k)));
      EXPECT_TRUE(Near(values, appended(node.past_v, node.v)));
      for (Grid* past : {&node.past_k, &node.past_v}) {
        *past = Grid(past->shape, [&](int64_t b, int64_t h, int64_t t, int64_t e) {
          return (*past)(origins.RowOf(b, t), h, t, e);
        });
      }
      node.beams.clear();
      EXPECT_TRUE(Matches(step.result(), node.Expected()));
      EXPECT_TRUE(Near(step.result(), Evaluate(node.Node())));
    }
  }
}

TEST(FusedAttention, NeedsNoMoreScratchAtTenTimesTheLength) {
  const auto scratch = [](int64_t queries, int64_t keys) {
    return BareStep(Fused({.queries = queries, .keys = keys}).Node()).Prepare();
  };
  EXPECT_EQ(scratch(2560, 2560), scratch(256, 256));
  EXPECT_EQ(scratch(1, 2560), scratch(1, 256));
}

TEST(FusedAttention, DeclinesShapesThatDoNotFit) {
  const auto code = [](int input, const Dims& shape) {
    NodeCase node = Fused({.queries = 3, .keys = 3, .past = 2}).Node();
    node.inputs[input] = RandomTensor(input == 7 ? kInt64 : kFloat32, shape, 0);
    return RunNode(node).status().code();
  };
  for (const auto& [input, shape] : std::vector<std::pair<int, Dims>>{{0, {2, 3, 16}},
                                                                      {0, {2, 3, 3, 16}},
                                                                      {1, {1, 2, 3, 16}},
                                                                      {1, {2, 0, 3, 16}},
                                                                      {2, {2, 2, 4, 16}},
                                                                      {3, {3, 3}},
                                                                      {3, {1, 1, 1, 1, 5}},
                                                                      {5, {1, 2, 2, 16}},
                                                                      {6, {2, 2, 1, 16}},
                                                                      {7, {3}}}) {
    EXPECT_EQ(code(input, shape), absl::StatusCode::kFailedPrecondition) << ToString(shape);
  }
}

TEST(FusedAttention, RefusesBadNodes) {
  NodeCase node = Fused({.past = 1}).Node();
  node.attributes["kv_axes"] = Axes{0, 1, 1};
  EXPECT_THAT(RunNode(node), FailsWith("kv_axes must be an order of [0,1,2]"));
  node.attributes.clear();
  node.inputs[6] = {};
  EXPECT_THAT(RunNode(node), FailsWith("must come together"));
  EXPECT_THAT(RunNode(Fused({}, kFloat64).Node()), FailsWith("no kernel for double"));
}

// ONNX's Attention, on 4 heads that share 2.
struct Standard {
  Standard(int64_t queries, int64_t keys)
      : q(Grid::Random(kFloat32, {2, 4, queries, 8}, 1, 2)),
        k(Grid::Random(kFloat32, {2, 2, keys, 8}, 2)),
        v(Grid::Random(kFloat32, {2, 2, keys, 12}, 3)),
        node{.op_type = "Attention",
             .inputs = {q.As(kFloat32), k.As(kFloat32), v.As(kFloat32), {}, {}, {}, {}},
             .opset = 24} {}

  Grid q;
  Grid k;
  Grid v;
  NodeCase node;
};

TEST(Attention, IsCausalAfterAPastAndWithinAWindow) {
  for (const int64_t queries : {1, 2, 90}) {
    for (const int64_t window : {-1, 0, 70}) {
      auto [q, k, v, node] = Standard(queries, queries);
      const Grid past_k = Grid::Random(kFloat32, {2, 2, 100, 8}, 4);
      const Grid past_v = Grid::Random(kFloat32, {2, 2, 100, 12}, 5);
      node.inputs = {q.Joined(kFloat32),  k.Joined(kFloat32), v.Joined(kFloat32), {},
                     past_k.As(kFloat32), past_v.As(kFloat32)};
      node.attributes = {{"q_num_heads", int64_t{4}},
                         {"kv_num_heads", int64_t{2}},
                         {"is_causal", int64_t{1}},
                         {"left_window_size", window}};
      node.outputs = 3;
      const PlainAttention plain = {.mask = [&](auto, auto, auto i, auto t, double score) {
        return t <= 100 + i && (window < 0 || t >= 100 + i - window) ? score : -kInfinity;
      }};
      const std::vector<OrtValue> results = ValueOrThrow(RunNode(node));
      EXPECT_TRUE(
          Matches(results[0], plain(q, Extend(past_k, k), Extend(past_v, v)).Joined(kFloat32)));
      EXPECT_TRUE(Near(results[2], Extend(past_v, v).As(kFloat32)));
    }
  }
}

TEST(Attention, ReadsNoKeyBeyondASequencesLength) {
  for (const int64_t queries : {1, 30}) {
    for (const std::vector<int64_t>& lengths : {std::vector<int64_t>{0, 290}, {20, 77}}) {
      auto [q, k, v, node] = Standard(queries, 300);
      const auto padded = [&](const Grid& grid) {
        return Grid(grid.shape, [&](auto b, auto h, auto t,
                                    auto e) { return t < lengths[b] ? grid(b, h, t, e) : NAN; })
            .As(kFloat32);
      };
      node.inputs[1] = padded(k);
      node.inputs[2] = padded(v);
      node.inputs[6] = Ints(lengths);
      node.attributes = {{"right_window_size", int64_t{2}}};
      const PlainAttention plain = {.mask = [&](auto b, auto, auto i, auto t, double score) {
        return t < lengths[b] && t <= lengths[b] - queries + i + 2 ? score : -kInfinity;
      }};
      EXPECT_TRUE(Matches(Evaluate(node), plain(q, k, v).As(kFloat32)));
    }
  }
}

TEST(Attention, PadsAShortMaskAndOutputsEachStageOfTheScores) {
  for (const DataType mask_type : {kBool, kFloat32}) {
    auto [q, k, v, node] = Standard(5, 7);
    node.inputs[3] = RandomTensor(mask_type, {4, 5, 2}, 4, 0, 2);
    node.outputs = 4;
    const Grid mask(node.inputs[3]);
    const PlainAttention plain = {.softcap = 2,
                                  .mask = [&](auto b, auto h, auto i, auto t, double score) {
                                    if (t >= 2) return -kInfinity;
                                    if (mask_type == kBool)
                                      return mask(b, h, i, t) != 0 ? score : -kInfinity;
                                    return score + mask(b, h, i, t);
                                  }};
    const std::vector<Grid> stages = {PlainAttention().Scores(q, k),
                                      PlainAttention{.softcap = 2}.Scores(q, k), plain.Scores(q, k),
                                      plain.Weights(q, k)};
    for (int64_t mode = 0; mode < 4; ++mode) {
      node.attributes = {{"softcap", 2.0F}, {"qk_matmul_output_mode", mode}};
      const std::vector<OrtValue> results = ValueOrThrow(RunNode(node));
      EXPECT_TRUE(Matches(results[0], plain(q, k, v).As(kFloat32)));
      EXPECT_TRUE(Matches(results[3], stages[mode].As(kFloat32))) << mode;
    }
  }
}

TEST(Attention, RefusesWhatDoesNotFit) {
  auto [q, k, v, node] = Standard(2, 3);
  node.inputs[6] = Ints({3, 4});
  EXPECT_THAT(RunNode(node), FailsWith("nonpad_kv_seqlen[1] is 4 but there are 3 keys"));
  node.inputs[6] = Ints({-1, 0});
  EXPECT_THAT(RunNode(node), FailsWith("nonpad_kv_seqlen[0] is -1"));
  node.inputs[6] = Ints({1});
  EXPECT_THAT(RunNode(node), FailsWith("but the batch is 2"));
  node.inputs[3] = RandomTensor(kFloat32, {2, 4}, 0);
  EXPECT_THAT(RunNode(node), FailsWith("cannot be broadcast to the scores [2,4,2,3]"));
  node.inputs[0] = q.Joined(kFloat32);
  EXPECT_THAT(RunNode(node), FailsWith("q_num_heads"));
}

NodeCase Scatter(const std::vector<int64_t>& starts, const std::string& mode) {
  return {.op_type = "TensorScatter",
          .inputs = {MakeTensor(kInt16, {2, 3, 1}, {1, 2, 3, 4, 5, 6}),
                     MakeTensor(kInt16, {2, 2, 1}, {-1, -2, -3, -4}),
                     starts.empty() ? OrtValue() : Ints(starts)},
          .attributes = {{"mode", mode}},
          .opset = 24};
}

TEST(TensorScatter, WritesEachSequenceAtItsOwnIndex) {
  using testing::ElementsAre;
  EXPECT_THAT(Doubles(Evaluate(Scatter({}, "linear"))), ElementsAre(-1, -2, 3, -3, -4, 6));
  EXPECT_THAT(Doubles(Evaluate(Scatter({1, 0}, "linear"))), ElementsAre(1, -1, -2, -3, -4, 6));
  EXPECT_THAT(Doubles(Evaluate(Scatter({2, 7}, "circular"))), ElementsAre(-2, 2, -1, 4, -3, -4));
}

TEST(TensorScatter, WritesASharedCacheWhollyOrNotAtAll) {
  for (const bool fits : {true, false}) {
    const NodeCase node = Scatter({1, fits ? 1 : 2}, "linear");
    BareStep step(node);
    step.UseCache(0, node.inputs[0]);
    EXPECT_EQ(step.Run().ok(), fits);
    EXPECT_EQ(Doubles(node.inputs[0]), (fits ? std::vector<double>{1, -1, -2, 4, -3, -4}
                                             : std::vector<double>{1, 2, 3, 4, 5, 6}));
  }
}

TEST(TensorScatter, RefusesWhatDoesNotFit) {
  EXPECT_THAT(RunNode(Scatter({0, 2}, "linear")), FailsWith("2 positions do not fit a cache of 3"));
  EXPECT_THAT(RunNode(Scatter({-1, 0}, "circular")), FailsWith("write_indices[0] is -1"));
  EXPECT_THAT(RunNode(Scatter({0}, "linear")), FailsWith("but the batch is 2"));
  EXPECT_THAT(RunNode(Scatter({}, "spiral")), FailsWith("no mode \"spiral\""));
  NodeCase node = Scatter({}, "linear");
  std::swap(node.inputs[0], node.inputs[1]);
  EXPECT_THAT(RunNode(node), FailsWith("does not fit a cache of shape [2,2,1]"));
  node.attributes["axis"] = int64_t{0};
  EXPECT_THAT(RunNode(node), FailsWith("cannot be the batch's"));
}

}  // namespace
}  // namespace tenon::test
