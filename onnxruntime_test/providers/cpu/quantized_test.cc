#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>

#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {
namespace {

using enum DataType;
using Values = std::vector<double>;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

OrtValue RandomBytes(DataType type, const Dims& shape, uint32_t seed) {
  const double low = type == kInt8 ? -128 : 0;
  return RandomTensor(type, shape, seed, low, low + 256);
}

// The coordinates of each element, in order.
std::vector<Dims> Coordinates(const Dims& shape) {
  std::vector<Dims> all(shape.Product(), shape);
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      all[i][axis] = i / shape.Product(axis + 1, shape.size()) % shape[axis];
    }
  }
  return all;
}

// A tensor that is read by coordinates, and broadcast. An omitted one is zero.
class Array {
 public:
  explicit Array(const OrtValue& tensor)
      : shape_(tensor.has_value() ? Dims(tensor.shape()) : Dims()),
        values_(tensor.has_value() ? Doubles(tensor) : Values{0}) {}

  double operator()(const Dims& at) const {
    int64_t offset = 0;
    for (int axis = 0; axis < shape_.size(); ++axis) {
      offset = offset * shape_[axis] + at[at.size() - shape_.size() + axis] % shape_[axis];
    }
    return values_[offset];
  }

 private:
  Dims shape_;
  Values values_;
};

TEST(LinearQuantization, MatchesTheFormulaForEveryLayoutOfScales) {
  struct Layout {
    int64_t axis;
    int64_t block_size;
    Dims scales;
  };
  const Dims shape = {3, 37, 601};
  const Layout layouts[] = {
      {1, 0, {}}, {1, 0, {37}}, {-1, 0, {601}}, {1, 8, {3, 5, 601}}, {2, 100, {3, 37, 7}}};
  uint32_t seed = 0;
  for (const auto& [axis, block_size, scales_shape] : layouts) {
    const DataType type = ++seed % 2 == 0 ? kInt8 : kUint8;
    const double low = type == kInt8 ? -128 : 0;
    const OrtValue x = RandomTensor(kFloat32, shape, seed, -4, 4);
    const OrtValue scales = RandomTensor(kFloat32, scales_shape, seed + 10, 0.02, 0.1);
    const OrtValue zeros = RandomBytes(type, scales_shape, seed + 20);
    const Array xs(x);
    const Array scale_at(scales);
    const Array zero_at(zeros);
    Values integers;
    Values reals;
    for (Dims at : Coordinates(shape)) {
      const auto value = static_cast<float>(xs(at));
      int64_t& along = at[(axis + 3) % 3];
      if (block_size > 0) along /= block_size;
      if (block_size == 0) at = {along};
      const double rounded = std::nearbyint(value / static_cast<float>(scale_at(at)));
      integers.push_back(std::clamp(rounded + zero_at(at), low, low + 255));
      reals.push_back((integers.back() - zero_at(at)) * scale_at(at));
    }
    const OrtValue quantized = MakeTensor(type, shape, integers);
    ForEachSimdTarget([&] {
      NodeCase node = {
          "QuantizeLinear", {x, scales, zeros}, {{"axis", axis}, {"block_size", block_size}}};
      EXPECT_TRUE(Near(Evaluate(node), quantized)) << ToString(scales_shape);
      node.op_type = "DequantizeLinear";
      node.inputs[0] = quantized;
      EXPECT_TRUE(Near(Evaluate(node), MakeTensor(kFloat32, shape, reals)));
    });
  }
}

TEST(LinearQuantization, RoundsHalvesToEvenAndSaturates) {
  const OrtValue x = MakeTensor(kFloat16, {7}, {1, 3, -5, 6e4, -6e4, INFINITY, kNaN});
  const OrtValue two = MakeTensor(kFloat16, {1}, {2});
  ForEachSimdTarget([&] {
    EXPECT_TRUE(Near(Evaluate({"QuantizeLinear", {x, two}}),
                     MakeTensor(kUint8, {7}, {0, 2, 0, 255, 0, 255, 0})));
    EXPECT_TRUE(Near(Evaluate({"QuantizeLinear", {x, two}, {{"output_dtype", int64_t{5}}}}),
                     MakeTensor(kInt16, {7}, {0, 2, -2, 30000, -30000, 32767, -32768})));
  });
  EXPECT_TRUE(Near(Evaluate({"DequantizeLinear", {MakeTensor(kInt32, {2}, {-1000, 7}), two}}),
                   MakeTensor(kFloat16, {2}, {-2000, 14})));
}

TEST(LinearQuantization, RefusesWhatDoesNotFit) {
  const OrtValue x = RandomTensor(kFloat32, {2, 3}, 1);
  const OrtValue two = RandomTensor(kFloat32, {2}, 2);
  EXPECT_THAT(RunNode({"QuantizeLinear", {x, two}}), FailsWith("scale must have shape [3]"));
  EXPECT_THAT(RunNode({"QuantizeLinear", {x, two}, {{"axis", int64_t{2}}}}), FailsWith("axis 2"));
  EXPECT_THAT(RunNode({"QuantizeLinear", {x, two, RandomBytes(kInt8, {}, 3)}}),
              FailsWith("zero point must have shape [2]"));
  EXPECT_THAT(RunNode({"QuantizeLinear", {x, two}, {{"output_dtype", int64_t{7}}}}),
              FailsWith("quantizing to int64"));
  EXPECT_THAT(RunNode({"DequantizeLinear", {x, two}}), FailsWith("input 0 is float"));
}

TEST(DynamicQuantizeLinear, CoversTheValuesAndZero) {
  for (const auto& [low, high] : {std::pair(-3, 5), {1, 2}, {-9, -4}}) {
    const OrtValue x = RandomTensor(kFloat32, {7, 10001}, high + 10, low, high);
    const Values values = Doubles(x);
    const auto least = static_cast<float>(std::min(0.0, std::ranges::min(values)));
    const float scale = (static_cast<float>(std::max(0.0, std::ranges::max(values))) - least) / 255;
    const double zero = std::nearbyint(-least / scale);
    Values integers;
    for (const double value : values) {
      integers.push_back(
          std::clamp(std::nearbyint(static_cast<float>(value) / scale) + zero, 0.0, 255.0));
    }
    ForEachSimdTarget([&] {
      const auto results = ValueOrThrow(RunNode({"DynamicQuantizeLinear", {x}, {}, 3}));
      EXPECT_TRUE(Near(results[0], MakeTensor(kUint8, {7, 10001}, integers)));
      EXPECT_TRUE(Near(results[1], MakeTensor(kFloat32, {}, {scale})));
      EXPECT_TRUE(Near(results[2], MakeTensor(kUint8, {}, {zero})));
    });
  }
}

TEST(DynamicQuantizeLinear, GivesAScaleOfOneWithoutARange) {
  for (const Values& values : {Values{}, Values{0, 0, kNaN}}) {
    const OrtValue x = MakeTensor(kFloat32, {std::ssize(values)}, values);
    const auto results = ValueOrThrow(RunNode({"DynamicQuantizeLinear", {x}, {}, 3}));
    EXPECT_EQ(Doubles(results[0]), Values(values.size(), 0));
    EXPECT_EQ(Doubles(results[1]), Values{1});
    EXPECT_EQ(Doubles(results[2]), Values{0});
  }
}

// For factors of rank 2 or more, and zero points that broadcast against them.
OrtValue IntegerProduct(const std::vector<OrtValue>& inputs, const Dims& shape) {
  const Array a(inputs[0]);
  const Array b(inputs[1]);
  const Array a_zero(inputs[2]);
  const Array b_zero(inputs[3]);
  Values sums;
  for (const Dims& at : Coordinates(shape)) {
    double& sum = sums.emplace_back();
    Dims in_a = at;
    Dims in_b = at;
    for (int64_t k = 0; k < inputs[0].shape().back(); ++k) {
      in_a.back() = in_b[at.size() - 2] = k;
      sum += (a(in_a) - a_zero(in_a)) * (b(in_b) - b_zero(in_b));
    }
  }
  return MakeTensor(kInt32, shape, sums);
}

void ExpectProduct(const std::vector<OrtValue>& inputs, const OrtValue& expected) {
  ForEachSimdTarget([&] {
    for (const InputSet constants : {InputSet(), InputSet{1, 3}}) {
      EXPECT_TRUE(Near(Evaluate({"MatMulInteger", inputs, {}, 1, 21, constants}), expected));
    }
  });
}

TEST(MatMulInteger, IsExactOnRandomShapes) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return static_cast<int64_t>(random() % most + 1); };
  for (uint32_t seed = 0; seed < 36; ++seed) {
    SCOPED_TRACE(seed);
    const int64_t m = up_to(20);
    const int64_t n = up_to(80);
    const int64_t k = up_to(90);
    const DataType a_type = seed % 2 == 0 ? kUint8 : kInt8;
    const DataType b_type = seed / 2 % 2 == 0 ? kUint8 : kInt8;
    std::vector<OrtValue> inputs = {
        RandomBytes(a_type, {2, m, k}, seed), RandomBytes(b_type, {k, n}, seed + 100), {}, {}};
    const uint32_t a_form = seed / 4 % 3;
    const uint32_t b_form = seed / 12;
    if (a_form > 0) inputs[2] = RandomBytes(a_type, a_form == 1 ? Dims{} : Dims{2, m, 1}, seed + 1);
    if (b_form > 0) inputs[3] = RandomBytes(b_type, b_form == 1 ? Dims{} : Dims{n}, seed + 2);
    ExpectProduct(inputs, IntegerProduct(inputs, {2, m, n}));
  }
}

TEST(MatMulInteger, PacksAMatrixOfSeveralChunks) {
  const std::vector inputs = {RandomBytes(kUint8, {1, 1101}, 1),
                              RandomBytes(kInt8, {1101, 1001}, 2), RandomBytes(kUint8, {}, 3),
                              RandomBytes(kInt8, {1001}, 4)};
  ExpectProduct(inputs, IntegerProduct(inputs, {1, 1001}));
}

TEST(MatMulInteger, BroadcastsBatchesAndTakesAZeroPointForEachRow) {
  std::vector inputs = {RandomBytes(kInt8, {2, 1, 300, 9}, 1), RandomBytes(kUint8, {3, 9, 21}, 2),
                        RandomBytes(kInt8, {300, 1}, 3), RandomBytes(kUint8, {3, 1, 21}, 4)};
  const OrtValue expected = IntegerProduct(inputs, {2, 3, 300, 21});
  ExpectProduct(inputs, expected);
  inputs[2] = RandomBytes(kInt8, {300}, 3);
  ExpectProduct(inputs, expected);
}

TEST(MatMulInteger, DoesNotSaturate) {
  ExpectProduct(
      {MakeTensor(kUint8, {64}, Values(64, 255)), MakeTensor(kInt8, {64}, Values(64, -128))},
      MakeTensor(kInt32, {}, {64 * 255 * -128}));
}

TEST(MatMulInteger, SumsNothingToZero) {
  ExpectProduct({RandomBytes(kUint8, {2, 0}, 1), RandomBytes(kInt8, {0, 1}, 2)},
                MakeTensor(kInt32, {2, 1}, {0, 0}));
}

TEST(MatMulInteger, RefusesWhatDoesNotFit) {
  const OrtValue a = RandomBytes(kUint8, {2, 3}, 1);
  const OrtValue b = RandomBytes(kUint8, {3, 4}, 2);
  const OrtValue three = RandomBytes(kUint8, {3}, 3);
  EXPECT_THAT(RunNode({"MatMulInteger", {a, a}}), FailsWith("inner dimensions differ"));
  EXPECT_THAT(RunNode({"MatMulInteger", {a, b, three}}), FailsWith("the rows of [2,3]"));
  EXPECT_THAT(RunNode({"MatMulInteger", {a, b, {}, three}}), FailsWith("the columns of [3,4]"));
  EXPECT_THAT(RunNode({"MatMulInteger", {a, b, RandomBytes(kInt8, {}, 4)}}),
              FailsWith("input 2 is int8"));
}

// An element of a tensor whose last axis is packed.
int Field(const Array& bytes, Dims at, int64_t bits) {
  const int64_t bit = at.back() * bits;
  at.back() = bit / 8;
  return static_cast<int>(bytes(at)) >> (bit % 8) & ((1 << bits) - 1);
}

TEST(GatherBlockQuantized, MatchesTheFormulaAlongEveryAxis) {
  const Dims shape = {19, 35, 40};
  const std::vector<int64_t> indices = {3, -1, 0, 3};
  for (uint32_t seed = 0; seed < 27; ++seed) {
    SCOPED_TRACE(seed);
    const int64_t bits = 2 << (seed % 3);
    const int64_t gather_axis = seed / 3 % 3;
    const int64_t quantize_axis = seed / 9;
    const DataType real = seed % 4 == 0 ? kFloat16 : kFloat32;
    const auto packed = [&](Dims dims) {
      dims.back() = DivideRoundingUp(dims.back() * bits, 8);
      return RandomBytes(kUint8, dims, seed + dims.back());
    };
    Dims blocks = shape;
    blocks[quantize_axis] = DivideRoundingUp(shape[quantize_axis], 16);
    const std::vector inputs = {packed(shape), Ints(indices), RandomTensor(real, blocks, seed),
                                seed % 2 == 0 ? packed(blocks) : OrtValue()};
    const Array data(inputs[0]);
    const Array scales(inputs[2]);
    const Array zeros(inputs[3]);
    Dims gathered = shape;
    gathered[gather_axis] = 4;
    Values expected;
    for (Dims at : Coordinates(gathered)) {
      at[gather_axis] = (indices[at[gather_axis]] + shape[gather_axis]) % shape[gather_axis];
      const int integer = Field(data, at, bits);
      at[quantize_axis] /= 16;
      const int zero = inputs[3].has_value() ? Field(zeros, at, bits) : 1 << (bits - 1);
      expected.push_back((integer - zero) * scales(at));
    }
    EXPECT_TRUE(Near(Evaluate({"com.microsoft.GatherBlockQuantized",
                               inputs,
                               {{"bits", bits},
                                {"block_size", int64_t{16}},
                                {"gather_axis", gather_axis},
                                {"quantize_axis", quantize_axis - 3}}}),
                     MakeTensor(real, gathered, expected)));
  }
}

TEST(GatherBlockQuantized, RefusesWhatDoesNotFit) {
  const auto run = [](int64_t index, const Dims& scales, const Dims& zeros) {
    return RunNode({"com.microsoft.GatherBlockQuantized",
                    {RandomBytes(kUint8, {5, 192}, 1), Ints({index}),
                     RandomTensor(kFloat32, scales, 2), RandomBytes(kUint8, zeros, 3)}});
  };
  EXPECT_TRUE(run(-5, {5, 3}, {5, 2}).ok());
  EXPECT_THAT(run(5, {5, 3}, {5, 2}), FailsWith("index 5"));
  EXPECT_THAT(run(-6, {5, 3}, {5, 2}), FailsWith("index -6"));
  EXPECT_THAT(run(0, {5, 2}, {5, 2}), FailsWith("scales must have shape [5,3]"));
  EXPECT_THAT(run(0, {5, 3}, {5, 3}), FailsWith("zero_points must have shape [5,2]"));
}

}  // namespace
}  // namespace tenon::test
