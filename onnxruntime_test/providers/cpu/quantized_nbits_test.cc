#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>

#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {
namespace {

using enum DataType;
using Values = std::vector<double>;

enum Input { kA, kB, kScales, kZeros, kBlockIndices, kBias };

struct Problem {
  int64_t m = 2;
  int64_t n = 3;
  int64_t k = 40;
  int64_t bits = 4;
  int64_t block_size = 32;
  int64_t level = 0;
  DataType real = kFloat32;
  DataType zeros = kUndefined;
  bool bias = false;
  bool block_indices = false;

  int64_t blocks() const { return DivideRoundingUp(k, block_size); }
};

NodeCase RandomNode(const Problem& p, uint32_t seed) {
  std::vector<OrtValue> inputs(6);
  inputs[kA] = RandomTensor(p.real, {1, p.m, p.k}, seed, -1, 2);
  inputs[kB] = RandomTensor(kUint8, {p.n, p.blocks(), p.block_size * p.bits / 8}, seed + 1, 0, 256);
  inputs[kScales] = RandomTensor(p.real, {p.n * p.blocks()}, seed + 2, -0.1, 0.1);
  if (p.zeros == kUint8) {
    inputs[kZeros] =
        RandomTensor(kUint8, {p.n, DivideRoundingUp(p.blocks() * p.bits, 8)}, seed + 3, 0, 256);
  } else if (p.zeros != kUndefined) {
    inputs[kZeros] = RandomTensor(p.zeros, {p.n, p.blocks()}, seed + 3, 0, 1 << p.bits);
  }
  if (p.block_indices) inputs[kBlockIndices] = RandomTensor(kInt32, {p.k}, seed + 4, 0, p.blocks());
  if (p.bias) inputs[kBias] = RandomTensor(p.real, {p.n}, seed + 5);
  return {"com.microsoft.MatMulNBits",
          inputs,
          {{"K", p.k},
           {"N", p.n},
           {"bits", p.bits},
           {"block_size", p.block_size},
           {"accuracy_level", p.level}}};
}

// Rounds each run of `group` elements of a row to int8, under a scale of its own.
void RoundToInt8(std::span<double> row, size_t group) {
  for (size_t first = 0; first < row.size(); first += group) {
    const auto run = row.subspan(first, std::min(group, row.size() - first));
    float largest = 0;
    for (const double x : run) largest = std::max(largest, static_cast<float>(std::abs(x)));
    if (largest == 0) continue;
    for (double& x : run)
      x = std::nearbyint(static_cast<float>(x) * (127 / largest)) * 1.0 * largest / 127;
  }
}

// Checks the node against float64, with its weights both constant and not.
void ExpectRight(const Problem& p, NodeCase node) {
  std::vector<Values> in;
  in.reserve(node.inputs.size());
  for (const OrtValue& x : node.inputs) in.push_back(x.has_value() ? Doubles(x) : Values());
  for (int64_t row = 0; row < p.m && p.level == 4 && !p.block_indices; ++row) {
    RoundToInt8(std::span(in[kA]).subspan(row * p.k, p.k), std::min<int64_t>(p.block_size, 32));
  }
  const auto field = [&](const Values& bytes, int64_t column, int64_t i) {
    const auto byte = static_cast<int>(bytes[bytes.size() / p.n * column + i * p.bits / 8]);
    return byte >> (i * p.bits % 8) & ((1 << p.bits) - 1);
  };

  Values sums(p.m * p.n);
  Values magnitudes(p.m * p.n);
  for (int64_t j = 0; j < p.n; ++j) {
    for (int64_t k = 0; k < p.k; ++k) {
      const auto block =
          p.block_indices ? static_cast<int64_t>(in[kBlockIndices][k]) : k / p.block_size;
      double zero = 1 << (p.bits - 1);
      if (p.zeros != kUndefined) {
        zero = p.zeros == kUint8 ? field(in[kZeros], j, block) : in[kZeros][j * p.blocks() + block];
      }
      const double weight = (field(in[kB], j, k) - zero) * in[kScales][j * p.blocks() + block];
      for (int64_t i = 0; i < p.m; ++i) {
        sums[i * p.n + j] += in[kA][i * p.k + k] * weight;
        magnitudes[i * p.n + j] += std::abs(in[kA][i * p.k + k] * weight);
      }
    }
    for (int64_t i = 0; i < p.m && p.bias; ++i) sums[i * p.n + j] += in[kBias][j];
  }

  const OrtValue expected = MakeTensor(p.real, {1, p.m, p.n}, sums);
  const double last_place = p.real == kFloat32 ? 0x1p-23 : p.real == kFloat16 ? 0x1p-10 : 0x1p-7;
  ForEachSimdTarget([&] {
    node.constants = {};
    const OrtValue actual = Evaluate(node);
    EXPECT_TRUE(Near(actual, expected, 1e-6 * std::ranges::max(magnitudes), last_place));
    node.constants = {kB, kScales, kZeros, kBias};
    EXPECT_TRUE(Near(Evaluate(node), actual));
  });
}

TEST(MatMulNBits, MatchesFloat64OnRandomProblems) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  for (uint32_t seed = 0; seed < 240; ++seed) {
    SCOPED_TRACE(seed);
    const DataType real = std::array{kFloat32, kFloat32, kFloat16, kBFloat16}[below(4)];
    const Problem p = {.m = 1 + below(below(2) == 0 ? 3 : 15),
                       .n = 1 + below(100),
                       .k = below(3) == 0 ? 32 * (1 + below(10)) : 1 + below(600),
                       .bits = 2 << (seed % 3),
                       .block_size = 16 << below(6),
                       .level = seed % 2 == 0 ? 4 : below(4),
                       .real = real,
                       .zeros = std::array{kUndefined, kUint8, real}[below(3)],
                       .bias = below(2) == 0,
                       .block_indices = below(8) == 0};
    ExpectRight(p, RandomNode(p, 10 * seed));
  }
}

TEST(MatMulNBits, CoversSeveralBlocksOfRowsAndColumns) {
  for (const int64_t level : {0, 4}) {
    for (const DataType real : {kFloat32, kFloat16}) {
      const Problem p = {.m = 271, .n = 150, .k = 70, .level = level, .real = real, .bias = true};
      ExpectRight(p, RandomNode(p, 1));
    }
  }
}

TEST(MatMulNBits, PacksAMatrixOfSeveralChunks) {
  const Problem p = {.m = 1, .n = 1100, .k = 1056, .bits = 8, .level = 4, .zeros = kUint8};
  ExpectRight(p, RandomNode(p, 1));
}

TEST(MatMulNBits, DoesNotSaturate) {
  for (const int64_t bits : {2, 4, 8}) {
    const Problem p = {.m = 2, .n = 1, .k = 256, .bits = bits, .block_size = 256, .level = 4};
    NodeCase node = RandomNode(p, 1);
    std::ranges::fill(node.inputs[kA].values<float>().first(256), 1.0F);
    std::ranges::fill(node.inputs[kA].values<float>().last(256), -1.0F);
    std::ranges::fill(node.inputs[kB].values<uint8_t>(), 255);
    ExpectRight(p, node);
  }
}

TEST(MatMulNBits, KeepsZerosAndNaNInTheirRows) {
  for (const int64_t level : {0, 4}) {
    NodeCase node = RandomNode({.n = 1, .level = level}, 1);
    std::ranges::fill(node.inputs[kA].values<float>(), 0.0F);
    node.inputs[kA].values<float>()[41] = std::numeric_limits<float>::quiet_NaN();
    ForEachSimdTarget(
        [&] { EXPECT_TRUE(Near(Evaluate(node), MakeTensor(kFloat32, {1, 2, 1}, {0, NAN}))); });
  }
}

TEST(MatMulNBits, RefusesWhatDoesNotFit) {
  const auto with_attribute = [](const char* name, int64_t value) {
    NodeCase node = RandomNode({}, 1);
    node.attributes[name] = value;
    return RunNode(node);
  };
  EXPECT_THAT(with_attribute("bits", 3), FailsWith("only 2, 4 and 8"));
  EXPECT_THAT(with_attribute("block_size", 24), FailsWith("power of two"));
  EXPECT_THAT(with_attribute("block_size", 8), FailsWith("block_size is 8"));
  EXPECT_THAT(with_attribute("N", -1), FailsWith("N is -1"));
  EXPECT_THAT(with_attribute("K", 41), FailsWith("must be K, 41"));
  EXPECT_THAT(with_attribute("accuracy_level", 5), FailsWith("accuracy_level is 5"));
  EXPECT_THAT(with_attribute("weight_prepacked", 1), FailsWith("weight_prepacked"));

  for (const InputSet constants : {InputSet(), InputSet{kB, kScales, kZeros}}) {
    const auto with_input = [&](int input, DataType type, const Dims& shape, double fill = 0) {
      NodeCase node = RandomNode({}, 1);
      node.constants = constants;
      node.inputs[input] = MakeTensor(type, shape, Values(shape.Product(), fill));
      return RunNode(node);
    };
    EXPECT_THAT(with_input(kB, kUint8, {3, 1, 16}), FailsWith("B must have shape [3,2,16]"));
    EXPECT_THAT(with_input(kScales, kFloat32, {5}), FailsWith("scales must have shape [3,2]"));
    EXPECT_THAT(with_input(kScales, kFloat16, {6}), FailsWith("input 2 is float16"));
    EXPECT_THAT(with_input(kZeros, kUint8, {6}), FailsWith("zero_points must have shape [3,1]"));
    EXPECT_THAT(with_input(kBlockIndices, kInt32, {39}), FailsWith("g_idx must have shape [40]"));
    EXPECT_THAT(with_input(kBlockIndices, kInt32, {40}, 2), FailsWith("g_idx holds 2"));
    EXPECT_THAT(with_input(kBlockIndices, kInt32, {40}, -1), FailsWith("g_idx holds -1"));
    EXPECT_THAT(with_input(kBias, kFloat32, {2}), FailsWith("bias must have shape [3]"));
  }
}

TEST(MatMulNBitsAbreast, GivesTheBitsOfItsProductsAlone) {
  for (const Problem& common : {Problem{.m = 1, .level = 4}, Problem{.m = 9, .level = 4},
                                Problem{.m = 2}, Problem{.m = 9, .real = kFloat16}}) {
    std::array problems = {common, common, common};
    problems[0].n = 150;
    problems[1].zeros = kUint8;
    problems[2].n = 131;
    problems[2].bias = true;
    NodeCase joint = RandomNode(common, 1);
    joint.op_type = "tenon.MatMulNBitsAbreast";
    joint.attributes["N"] = std::vector<int64_t>{150, common.n, 131};
    joint.outputs = 3;
    joint.inputs.resize(1);
    std::vector<OrtValue> expected;
    for (const Problem& problem : problems) {
      NodeCase alone = RandomNode(problem, 10 * joint.inputs.size());
      alone.inputs[kA] = joint.inputs[kA];
      joint.inputs.insert(joint.inputs.end(), alone.inputs.begin() + 1, alone.inputs.end());
      expected.push_back(Evaluate(alone));
    }
    for (const InputSet constants : {InputSet(), InputSet{1, 2, 6, 7, 8, 11, 12}}) {
      joint.constants = constants;
      const auto actual = RunNode(joint);
      ASSERT_TRUE(actual.ok()) << actual.status();
      for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(Near((*actual)[i], expected[i]));
    }
  }
}

}  // namespace
}  // namespace tenon::test
