#include <cmath>
#include <numeric>

#include "onnxruntime_test/providers/cpu/reference_math.h"

namespace tenon::test {
namespace {

using enum DataType;

OrtValue Cast(const OrtValue& x, DataType to) {
  return Evaluate({"Cast", {x}, {{"to", static_cast<int64_t>(to)}}});
}

TEST(CastTest, ConvertsBetweenAllTypes) {
  std::vector<DataType> types = {kBool};
  for (const auto& group : {kFloatTypes, kSignedTypes, kUnsignedTypes}) {
    types.insert(types.end(), group.begin(), group.end());
  }
  for (const DataType from : types) {
    const OrtValue x = RandomTensor(from, {3, 401}, 1, 0, from == kBool ? 2 : 100);
    for (const DataType to : types) {
      EXPECT_TRUE(Near(Cast(x, to), MakeTensor(to, {3, 401}, Doubles(x))))
          << DataTypeName(from) << " to " << DataTypeName(to);
    }
  }
}

TEST(CastTest, FloatsSaturateAndNaNGivesZero) {
  for (const DataType from : kFloatTypes) {
    const OrtValue x = List(from, {-kInf, -300, -2.75, kNaN, 2.75, 300, kInf});
    EXPECT_TRUE(Near(Cast(x, kInt8), List(kInt8, {-128, -128, -2, 0, 2, 127, 127})));
    EXPECT_TRUE(Near(Cast(x, kUint8), List(kUint8, {0, 0, 0, 0, 2, 255, 255})));
    EXPECT_THAT(Cast(x, kInt64).values<int64_t>(),
                testing::ElementsAre(INT64_MIN, -300, -2, 0, 2, 300, INT64_MAX));
  }
  EXPECT_EQ(Cast(List(kFloat32, {0x1p31}), kInt32).values<int32_t>()[0], INT32_MAX);
}

TEST(CastTest, IntegersWrapAndAllButZeroIsTrue) {
  EXPECT_TRUE(Near(Cast(List(kInt16, {200, -1, 256}), kInt8), List(kInt8, {-56, -1, 0})));
  EXPECT_TRUE(Near(Cast(List(kInt16, {0, -1, 256}), kBool), List(kBool, {0, 1, 1})));
  EXPECT_TRUE(Near(Cast(List(kFloat32, {-0.0, 0.25, kNaN}), kBool), List(kBool, {0, 1, 1})));
}

// Every value of the type, the midpoint above each, and the floats on both sides of that.
void ExpectRoundingToNearestEven(DataType narrow, uint16_t infinity) {
  OrtValue all = OrtValue::Allocate(narrow, {infinity});
  auto* bits = static_cast<uint16_t*>(all.data());
  std::iota(bits, bits + infinity, 0);
  std::vector<double> exact = Doubles(all);
  EXPECT_TRUE(Near(Cast(all, kFloat32), List(kFloat32, exact)));

  std::vector<double> inputs = {kNaN, kInf, -kInf, 3.4e38};
  std::vector<double> expected = {kNaN, kInf, -kInf, kInf};
  for (size_t i = 0; i + 1 < exact.size(); ++i) {
    const auto middle = static_cast<float>(std::midpoint(exact[i], exact[i + 1]));
    inputs.insert(inputs.end(), {-exact[i], std::nextafter(middle, 0.0F), middle,
                                 std::nextafter(middle, INFINITY)});
    expected.insert(expected.end(), {-exact[i], exact[i], exact[i + i % 2], exact[i + 1]});
  }
  for (const DataType from : {kFloat32, kFloat64}) {
    EXPECT_TRUE(
        Near(List(kFloat64, Doubles(Cast(List(from, inputs), narrow))), List(kFloat64, expected)))
        << DataTypeName(from) << " to " << DataTypeName(narrow);
  }
}

TEST(CastTest, NarrowFloatsRoundToNearestEven) {
  ForEachSimdTarget([] {
    ExpectRoundingToNearestEven(kFloat16, 0x7C00);
    ExpectRoundingToNearestEven(kBFloat16, 0x7F80);
  });
}

TEST(CastTest, CastLikeReadsOnlyTheTypeOfItsSecondInput) {
  EXPECT_TRUE(
      Near(Evaluate({"CastLike", {List(kFloat32, {1.5, -2}), MakeTensor(kInt32, {3, 0}, {})}}),
           List(kInt32, {1, -2})));
}

TEST(CastTest, RefusesAnUnsupportedType) {
  EXPECT_THAT(RunNode({"Cast", {Ints({1})}, {{"to", int64_t{14}}}}), FailsWith("element type 14"));
  EXPECT_THAT(RunNode({"Cast", {Ints({1})}}), FailsWith("\"to\" is missing"));
}

}  // namespace
}  // namespace tenon::test
