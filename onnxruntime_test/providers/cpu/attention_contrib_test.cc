#include <cmath>
#include <random>
#include <vector>

#include "onnxruntime_test/support/plain_attention.h"

namespace tenon::test {
namespace {

using enum DataType;
using Lengths = std::vector<int32_t>;

OrtValue Int32s(const Lengths& values) { return MakeTensor<int32_t>({std::ssize(values)}, values); }

// The heads of `a`, and then those of `b`.
Grid JoinHeads(const Grid& a, const Grid& b) {
  return {{a.shape[0], a.shape[1] + b.shape[1], a.shape[2], a.shape[3]},
          [&](int64_t s, int64_t h, int64_t t, int64_t e) {
            return h < a.shape[1] ? a(s, h, t, e) : b(s, h - a.shape[1], t, e);
          }};
}

// GroupQueryAttention, on 2 sequences of 6 heads that share 2.
struct Grouped {
  Grouped(int64_t tokens, int64_t past, int32_t total_length, Lengths sequence_lengths,
          DataType element = kFloat32)
      : type(element),
        q(Grid::Random(type, {2, 6, tokens, 16}, 1)),
        k(Grid::Random(type, {2, 2, tokens, 16}, 2, 0.5)),
        v(Grid::Random(type, {2, 2, tokens, 16}, 3)),
        past_k(Grid::Random(type, {2, 2, past, 16}, 4)),
        past_v(Grid::Random(type, {2, 2, past, 16}, 5)),
        total(total_length),
        lengths(std::move(sequence_lengths)) {}

  void AddTables(int64_t rows, int64_t pairs) {
    cos = RandomTensor(type, {rows, pairs}, 6);
    sin = RandomTensor(type, {rows, pairs}, 7);
  }

  NodeCase Node() const {
    return {.op_type = "com.microsoft.GroupQueryAttention",
            .inputs = {(packed ? JoinHeads(JoinHeads(q, k), v) : q).Joined(type),
                       packed ? OrtValue() : k.Joined(type), packed ? OrtValue() : v.Joined(type),
                       past_k.As(type), past_v.As(type), Int32s({lengths[0] - 1, lengths[1] - 1}),
                       Int32s({total}), cos, sin, positions, bias, sinks},
            .attributes = {{"num_heads", int64_t{6}},
                           {"kv_num_heads", int64_t{2}},
                           {"do_rotary", int64_t{cos.has_value()}},
                           {"rotary_interleaved", int64_t{interleaved}},
                           {"local_window_size", window},
                           {"softcap", softcap},
                           {"smooth_softmax", int64_t{smooth}}},
            .outputs = 3};
  }

  int64_t First(int64_t b) const { return total == q.shape[2] ? 0 : lengths[b] - q.shape[2]; }

  Grid Rotated(const Grid& x) const {
    if (!cos.has_value()) return x;
    const Grid c(cos);
    const Grid s(sin);
    const int64_t pairs = c.shape[3];
    return {x.shape, [&](int64_t b, int64_t h, int64_t i, int64_t e) {
              if (e >= 2 * pairs) return x(b, h, i, e);
              const int64_t row = positions.has_value()
                                      ? positions.values<int64_t>()[b * x.shape[2] + i]
                                      : First(b) + i;
              const int64_t pair = interleaved ? e / 2 : e % pairs;
              const int64_t other = interleaved ? e ^ 1 : (e + pairs) % (2 * pairs);
              return x(b, h, i, e) * c(0, 0, row, pair) +
                     (other > e ? -1 : 1) * x(b, h, i, other) * s(0, 0, row, pair);
            }};
  }

  Grid Present(const Grid& past, const Grid& added) const {
    return {{2, 2, std::max<int64_t>(past.shape[2], total), 16},
            [&](int64_t b, int64_t h, int64_t t, int64_t e) {
              if (t >= First(b) && t < First(b) + q.shape[2]) return added(b, h, t - First(b), e);
              return t < past.shape[2] ? past(b, h, t, e) : 0;
            }};
  }

  OrtValue Expected(const Grid& keys) const {
    const Grid addends = bias.has_value() ? Grid(bias) : Grid(Dims{1, 1, 1, 1});
    PlainAttention plain = {
        .softcap = softcap, .mask = [&](int64_t b, int64_t h, int64_t i, int64_t t, double score) {
          const int64_t back = First(b) + i - t;
          const bool seen = t < lengths[b] && back >= 0 && (window < 0 || back < window);
          return seen ? score + addends(b, h, i, t) : -kInfinity;
        }};
    if (smooth) plain.sinks.assign(6, 0);
    if (sinks.has_value()) plain.sinks = Doubles(sinks);
    return plain(Rotated(q), keys, Present(past_v, v)).Joined(type);
  }

  void Check() const {
    const std::vector<OrtValue> results = ValueOrThrow(RunNode(Node()));
    EXPECT_TRUE(Matches(results[1], Present(past_k, Rotated(k)).As(type)));
    EXPECT_TRUE(Near(results[2], Present(past_v, v).As(type)));
    // Attention is over the keys as the cache has rounded them.
    EXPECT_TRUE(Matches(results[0], Expected(Grid(results[1]))));
  }

  DataType type;
  Grid q;
  Grid k;
  Grid v;
  Grid past_k;
  Grid past_v;
  int32_t total;
  Lengths lengths;
  OrtValue cos;
  OrtValue sin;
  OrtValue positions;
  OrtValue bias;
  OrtValue sinks;
  bool packed = false;
  bool interleaved = false;
  bool smooth = false;
  int64_t window = -1;
  float softcap = 0;
};

TEST(GroupQueryAttention, MatchesTheDefinitionWithRandomOptions) {
  std::mt19937 engine(1);
  const auto coin = [&] { return engine() % 2 == 0; };
  for (const DataType type : {kFloat32, kFloat32, kFloat32, kFloat16, kBFloat16}) {
    for (Grouped node : {Grouped(70, 0, 70, {70, 33}, type),      // A padded first prompt.
                         Grouped(5, 80, 5, {1, 5}, type),         // One into a buffer.
                         Grouped(1, 300, 301, {40, 301}, type),   // A token.
                         Grouped(1, 90, 71, {71, 1}, type),       // One into a buffer.
                         Grouped(2, 9, 11, {11, 8}, type),        // A few more.
                         Grouped(30, 60, 90, {90, 55}, type)}) {  // A further prompt.
      node.packed = coin();
      node.interleaved = coin();
      node.smooth = coin();
      if (coin()) node.AddTables(node.total, coin() ? 8 : 3);
      if (coin()) node.window = coin() ? 1 : 20;
      if (coin()) node.softcap = 0.5;
      if (coin()) node.bias = RandomTensor(type, {1, 6, node.q.shape[2], node.total}, 8);
      if (coin()) node.sinks = RandomTensor(type, {6}, 9, -3, 3);
      ForEachSimdTarget([&] { node.Check(); });
    }
  }
}

TEST(GroupQueryAttention, RotatesByGivenPositions) {
  Grouped node(2, 4, 6, {6, 6});
  node.AddTables(10, 8);
  node.positions = MakeTensor<int64_t>({2, 2}, {9, 0, 3, 3});
  node.Check();
  node.positions = MakeTensor<int64_t>({2, 2}, {9, 10, 3, 3});
  EXPECT_THAT(RunNode(node.Node()), FailsWith("position 10 is outside the 10 rows"));
}

TEST(GroupQueryAttention, GivesTheSameResultWithoutPresents) {
  Grouped grouped(3, 4, 7, {7, 5});
  grouped.AddTables(7, 8);
  NodeCase node = grouped.Node();
  node.outputs = 1;
  EXPECT_TRUE(Near(Evaluate(node), Evaluate(grouped.Node())));
}

TEST(GroupQueryAttention, WritesIntoASharedBufferOrANarrowCache) {
  for (const auto& [cache_type, past] : {std::pair(kFloat32, 20), std::pair(kFloat16, 9)}) {
    Grouped node(1, past, 10, {10, 4}, cache_type);
    node.type = kFloat32;
    BareStep step(node.Node());
    const OrtValue keys = WithRoom(node.past_k, 20).As(cache_type);
    const OrtValue values = WithRoom(node.past_v, 20).As(cache_type);
    step.UseCache(0, keys);
    step.UseCache(1, values);
    ThrowIfError(step.Run());
    EXPECT_TRUE(Near(keys, WithRoom(node.Present(node.past_k, node.k), 20).As(cache_type)));
    EXPECT_TRUE(Near(values, WithRoom(node.Present(node.past_v, node.v), 20).As(cache_type)));
    EXPECT_TRUE(Near(step.result(), Evaluate(node.Node())));
  }
}

TEST(GroupQueryAttention, LeavesTheCacheAloneWhenItFails) {
  const std::vector<int32_t> rows(2 * 8);
  const auto run = [&](int32_t total, const Lengths& lengths, int64_t table_rows = 12) {
    Grouped node(2, 8, total, lengths);
    node.AddTables(table_rows, 8);
    BareStep step(node.Node());
    const OrtValue keys = WithRoom(node.past_k, 12).As(kFloat32);
    const OrtValue values = WithRoom(node.past_v, 12).As(kFloat32);
    step.UseCache(0, keys);
    step.UseCache(1, values);
    const absl::Status status = step.Run({rows.data(), 8});
    EXPECT_TRUE(Near(keys, WithRoom(node.past_k, 12).As(kFloat32)));
    EXPECT_TRUE(Near(values, WithRoom(node.past_v, 12).As(kFloat32)));
    return status;
  };
  EXPECT_THAT(run(10, {10, 11}), FailsWith("seqlens_k[1] is 10, but total_sequence_length is 10"));
  EXPECT_THAT(run(10, {10, 1}), FailsWith("no room for 2 new tokens"));
  EXPECT_THAT(run(2, {2, -1}), FailsWith("seqlens_k[1] is -2"));
  EXPECT_THAT(run(12, {10, 12}), FailsWith("the past holds only 8 positions"));
  EXPECT_THAT(run(10, {10, 10}, 9), FailsWith("position 9 is outside the 9 rows"));
  EXPECT_THAT(run(10, {10, 9}), FailsWith("sequence 1 would overwrite position 7"));
}

TEST(GroupQueryAttention, RefusesBadShapes) {
  Grouped grouped(2, 4, 6, {6, 6});
  grouped.AddTables(6, 8);
  const auto with = [&](int input, const OrtValue& value) {
    NodeCase node = grouped.Node();
    node.inputs[input] = value;
    return RunNode(node);
  };
  const auto floats = [](const Dims& shape) { return RandomTensor(kFloat32, shape, 0); };
  EXPECT_THAT(with(0, floats({2, 2, 97})), FailsWith("that 6 heads divide"));
  EXPECT_THAT(with(3, floats({2, 2, 4, 8})), FailsWith("the past key is [2,2,4,8]"));
  EXPECT_THAT(with(5, Int32s({5})), FailsWith("but the batch is 2"));
  EXPECT_THAT(with(6, Int32s({})), FailsWith("must be one number"));
  EXPECT_THAT(with(6, Int32s({1})), FailsWith("but there are 2 new tokens"));
  EXPECT_THAT(with(7, floats({6, 9})), FailsWith("at most 8 pairs"));
  EXPECT_THAT(with(8, {}), FailsWith("do_rotary needs"));
  EXPECT_THAT(with(9, Ints({0})), FailsWith("position_ids is [1]"));
  EXPECT_THAT(with(10, floats({1, 1, 2, 5})), FailsWith("cannot be broadcast"));
  EXPECT_THAT(with(11, floats({2})), FailsWith("head_sink is [2]"));
}

TEST(GroupQueryAttention, NamesWhatItDoesNotSupport) {
  const NodeCase plain = Grouped(1, 0, 1, {1, 1}).Node();
  const auto expect_refusal = [](const NodeCase& node, const std::string& name) {
    const absl::Status status = RunNode(node).status();
    EXPECT_TRUE(absl::IsUnimplemented(status)) << status;
    EXPECT_THAT(status, FailsWith(name));
  };
  for (const auto& [name, value] : std::map<std::string, Attribute>{
           {"k_quant_type", std::string("PER_TENSOR")}, {"qk_output", int64_t{1}}}) {
    NodeCase node = plain;
    node.attributes[name] = value;
    expect_refusal(node, name);
  }
  NodeCase node = plain;
  node.outputs = 4;
  expect_refusal(node, "output_qk");
  node.inputs.resize(14);
  node.inputs.push_back(RandomTensor(kFloat32, {16}, 0));
  expect_refusal(node, "q_norm_weight");
}

// A padding mask for 2 sequences, in each of its forms.
struct Padding {
  static std::vector<Padding> All(int64_t queries, int32_t keys) {
    const OrtValue by_key = RandomTensor(kInt32, {2, keys}, 1, 0, 2);
    const OrtValue by_query = RandomTensor(kInt32, {2, queries, keys}, 2, 0, 2);
    return {{{}, [](auto...) { return true; }},
            {Int32s({keys, 0}), [](auto b, auto, auto) { return b == 0; }},
            {Int32s({keys, 3, 2, 0}), [](auto b, auto, auto t) { return b == 0 ? t >= 2 : t < 3; }},
            {by_key, [grid = Grid(by_key)](auto b, auto, auto t) { return grid(0, 0, b, t) > 0; }},
            {by_query,
             [grid = Grid(by_query)](auto b, auto i, auto t) { return grid(0, b, i, t) > 0; }}};
  }

  // For a mask_filter_value of -3, which shows that it is added.
  PlainAttention Plain(const Grid& bias, std::optional<int64_t> causal_offset) const {
    return {.mask = [=, this](int64_t b, int64_t h, int64_t i, int64_t t, double score) {
      if (causal_offset && t > *causal_offset + i) return -kInfinity;
      return score + bias(b, h, i, t) + (keeps(b, i, t) ? 0 : -3);
    }};
  }

  OrtValue mask;
  std::function<bool(int64_t b, int64_t i, int64_t t)> keeps;
};

std::map<std::string, Attribute, std::less<>> PaddedAttributes(bool causal) {
  return {
      {"num_heads", int64_t{3}}, {"mask_filter_value", -3.0F}, {"unidirectional", int64_t{causal}}};
}

// Adds a bias's entries from `first` on to the heads of `x`.
Grid Biased(const Grid& x, const OrtValue& bias, int64_t first) {
  const std::vector<double> addends = Doubles(bias);
  return {x.shape, [&](int64_t b, int64_t h, int64_t t, int64_t e) {
            return x(b, h, t, e) + addends[first + h * x.shape[3] + e];
          }};
}

TEST(MultiHeadAttention, TakesEveryPaddingMaskWithAPastAndBiases) {
  for (const int32_t tokens : {1, 21}) {
    const Grid q = Grid::Random(kFloat32, {2, 3, tokens, 8}, 1);
    const Grid k = Grid::Random(kFloat32, {2, 3, tokens, 8}, 2);
    const Grid v = Grid::Random(kFloat32, {2, 3, tokens, 5}, 3);
    const Grid past_k = Grid::Random(kFloat32, {2, 3, 50, 8}, 4);
    const Grid past_v = Grid::Random(kFloat32, {2, 3, 50, 5}, 5);
    const Grid bias = Grid::Random(kFloat32, {2, 1, tokens, 50 + tokens}, 6);
    const OrtValue shifts = RandomTensor(kFloat32, {63}, 7);
    const Grid keys = Extend(past_k, Biased(k, shifts, 24));
    const Grid values = Extend(past_v, Biased(v, shifts, 48));
    for (const Padding& padding : Padding::All(tokens, 50 + tokens)) {
      for (const bool causal : {false, true}) {
        const std::vector<OrtValue> results = ValueOrThrow(RunNode(
            {.op_type = "com.microsoft.MultiHeadAttention",
             .inputs = {q.Joined(kFloat32), k.Joined(kFloat32), v.Joined(kFloat32), shifts,
                        padding.mask, bias.As(kFloat32), past_k.As(kFloat32), past_v.As(kFloat32)},
             .attributes = PaddedAttributes(causal),
             .outputs = 3}));
        const PlainAttention plain = padding.Plain(bias, causal ? std::optional(50) : std::nullopt);
        EXPECT_TRUE(
            Matches(results[0], plain(Biased(q, shifts, 0), keys, values).Joined(kFloat32)));
        EXPECT_TRUE(Matches(results[1], keys.As(kFloat32)));
        EXPECT_TRUE(Matches(results[2], values.As(kFloat32)));
      }
    }
  }
}

TEST(MultiHeadAttention, TakesPackedAndSplitOperands) {
  for (const DataType type : {kFloat32, kFloat16, kBFloat16}) {
    const Grid q = Grid::Random(type, {2, 3, 10, 8}, 1);
    const Grid k = Grid::Random(type, {2, 3, 10, 8}, 2);
    const Grid v = Grid::Random(type, {2, 3, 10, 8}, 3);
    const auto pack = [&](const std::vector<Grid>& parts) {
      const Grid side_by_side(
          {2, 10, 3, 8 * std::ssize(parts)},
          [&](auto b, auto t, auto h, auto e) { return parts[e / 8](b, h, t, e % 8); });
      return MakeTensor(type, {2, 10, 3, std::ssize(parts), 8}, side_by_side.values);
    };
    for (const std::vector<OrtValue>& inputs :
         std::vector<std::vector<OrtValue>>{{pack({q, k, v})},
                                            {q.Joined(type), pack({k, v})},
                                            {q.Joined(type), k.As(type), v.As(type)}}) {
      EXPECT_TRUE(
          Matches(Evaluate({"com.microsoft.MultiHeadAttention", inputs, PaddedAttributes(false)}),
                  PlainAttention()(q, k, v).Joined(type)));
    }
  }
}

TEST(MultiHeadAttention, RefusesWhatDoesNotFit) {
  const OrtValue x = RandomTensor(kFloat32, {2, 4, 6}, 0);
  const auto run = [](const std::vector<OrtValue>& inputs) {
    return RunNode({"com.microsoft.MultiHeadAttention", inputs, PaddedAttributes(false)});
  };
  EXPECT_THAT(run({x}), FailsWith("key and value are needed"));
  EXPECT_THAT(run({x, x, x, x}), FailsWith("bias is [2,4,6] but must be [18]"));
  EXPECT_THAT(run({x, x, x, {}, Int32s({4, 5})}), FailsWith("keys 0 to 5 of sequence 1"));
  EXPECT_THAT(run({x, x, x, {}, Int32s({4})}), FailsWith("does not fit a batch of 2"));
  EXPECT_THAT(run({x, x, x, {}, {}, {}, {}, {}, Int32s({0})}),
              FailsWith("past_sequence_length is not supported"));
}

// com.microsoft.Attention, on 2 sequences of 3 heads.
struct Projected {
  Projected(int64_t tokens, int64_t value_size, DataType element = kFloat32)
      : type(element),
        input(RandomTensor(type, {2, tokens, 10}, 1)),
        weights(RandomTensor(type, {10, 48 + 3 * value_size}, 2, -0.3, 0.3)),
        shifts(RandomTensor(type, {48 + 3 * value_size}, 3, -0.3, 0.3)),
        q(Project(0, 8)),
        k(Project(24, 8)),
        v(Project(48, value_size)) {}

  Grid Project(int64_t first, int64_t size) const {
    const Grid x(input);
    const Grid w(weights);
    return Biased({{2, 3, x.shape[2], size},
                   [&](int64_t b, int64_t h, int64_t t, int64_t e) {
                     double sum = 0;
                     for (int i = 0; i < 10; ++i)
                       sum += x(0, b, t, i) * w(0, 0, i, first + h * size + e);
                     return sum;
                   }},
                  shifts, first);
  }

  DataType type;
  OrtValue input;
  OrtValue weights;
  OrtValue shifts;
  Grid q;
  Grid k;
  Grid v;
};

OrtValue Stacked(const Grid& keys, const Grid& values) {
  Dims shape = {2};
  shape.append(keys.shape);
  std::vector<double> both = keys.values;
  both.insert(both.end(), values.values.begin(), values.values.end());
  return MakeTensor(kFloat32, shape, both);
}

TEST(ProjectedAttention, ProjectsByPackedAndPlainWeights) {
  for (const DataType type : {kFloat32, kFloat16}) {
    const Projected p(13, 5, type);
    const Grid bias = Grid::Random(type, {1, 3, 13, 13}, 4);
    for (const Padding& padding : Padding::All(13, 13)) {
      for (const InputSet constants : {InputSet(), InputSet{1, 2}}) {
        NodeCase node = {.op_type = "com.microsoft.Attention",
                         .inputs = {p.input, p.weights, p.shifts, padding.mask, {}, bias.As(type)},
                         .attributes = PaddedAttributes(false),
                         .constants = constants};
        node.attributes["qkv_hidden_sizes"] = std::vector<int64_t>{24, 24, 15};
        EXPECT_TRUE(Matches(Evaluate(node), padding.Plain(bias, {})(p.q, p.k, p.v).Joined(type)));
      }
    }
  }
}

TEST(ProjectedAttention, CarriesKeysAndValuesInOnePast) {
  for (const int64_t tokens : {0, 1, 12}) {
    const Projected p(tokens, 8);
    const Grid past_k = Grid::Random(kFloat32, {2, 3, 7, 8}, 4);
    const Grid past_v = Grid::Random(kFloat32, {2, 3, 7, 8}, 5);
    const Grid keys = Extend(past_k, p.k);
    const Grid values = Extend(past_v, p.v);
    const NodeCase node = {.op_type = "com.microsoft.Attention",
                           .inputs = {p.input, p.weights, p.shifts, {}, Stacked(past_k, past_v)},
                           .attributes = PaddedAttributes(true),
                           .outputs = 2};
    const PlainAttention plain = {.mask = [](auto, auto, auto i, auto t, double score) {
      return t <= 7 + i ? score : -kInfinity;
    }};
    const std::vector<OrtValue> results = ValueOrThrow(RunNode(node));
    EXPECT_TRUE(Matches(results[0], plain(p.q, keys, values).Joined(kFloat32)));
    EXPECT_TRUE(Matches(results[1], Stacked(keys, values)));

    BareStep step(node);
    const OrtValue cache = Stacked(WithRoom(past_k, 20), WithRoom(past_v, 20));
    step.UseCache(0, cache);
    ThrowIfError(step.Run());
    EXPECT_TRUE(Near(step.result(), results[0]));
    EXPECT_TRUE(Matches(cache, Stacked(WithRoom(keys, 20), WithRoom(values, 20))));
  }
}

TEST(ProjectedAttention, RefusesWhatDoesNotFit) {
  const Projected p(2, 5);
  NodeCase node = {"com.microsoft.Attention", {p.input, p.weights}, PaddedAttributes(false)};
  node.attributes["qkv_hidden_sizes"] = std::vector<int64_t>{24, 24, 12};
  EXPECT_THAT(RunNode(node), FailsWith("63 columns cannot be split as [24,24,12]"));
  node.attributes["qkv_hidden_sizes"] = std::vector<int64_t>{24, 24, 15};
  node.outputs = 2;
  EXPECT_THAT(RunNode(node), FailsWith("a present cannot hold"));
  node.inputs[1] = p.input;
  EXPECT_THAT(RunNode(node), FailsWith("cannot be projected"));
  node.attributes["do_rotary"] = int64_t{1};
  EXPECT_THAT(RunNode(node), FailsWith("do_rotary is not supported"));
}

}  // namespace
}  // namespace tenon::test
