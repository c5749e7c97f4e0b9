#include "tools/compare.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "core/common/dispatch.h"

namespace tenon {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <typename T>
OrtValue Vector(const std::vector<T>& values) {
  OrtValue tensor = OrtValue::Allocate(kDataTypeOf<T>, {std::ssize(values)});
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

bool Passes(float actual, float expected, const Tolerance& tolerance = {}) {
  return Difference(Vector<float>({actual}), Vector<float>({expected}), tolerance).empty();
}

TEST(Difference, AddsTheTolerancesAndScalesByTheExpectedValue) {
  const Tolerance tolerance = {.absolute = 1, .relative = 0.5};
  EXPECT_TRUE(Passes(7, 4, tolerance));
  EXPECT_FALSE(Passes(7.01, 4, tolerance));
  EXPECT_TRUE(Passes(-7, -4, tolerance));
  EXPECT_TRUE(Passes(1, 4, tolerance));
  EXPECT_FALSE(Passes(4, 1, tolerance));
}

TEST(Difference, MatchesNanAndInfinityOnlyWithThemselves) {
  const std::vector<float> values = {kNan, kInfinity, -kInfinity, 0};
  for (size_t a = 0; a < values.size(); ++a) {
    for (size_t b = 0; b < values.size(); ++b) {
      EXPECT_EQ(Passes(values[a], values[b]), a == b) << values[a] << " against " << values[b];
    }
  }
}

TEST(Difference, ClampsToPixels) {
  EXPECT_TRUE(Passes(300, 255, {.clamp_to_pixels = true}));
  EXPECT_TRUE(Passes(-3, 0, {.clamp_to_pixels = true}));
  EXPECT_FALSE(Passes(kNan, 0, {.clamp_to_pixels = true}));
}

TEST(Difference, ComparesIntegersExactly) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  EXPECT_EQ(Difference(Vector<int64_t>({5, kLarge}), Vector<int64_t>({5, kLarge + 1}), {9, 9}),
            "1 of 2 elements differ; element 1 is 1152921504606846976, expected "
            "1152921504606846977");
}

TEST(Difference, ComparesNarrowFloatsByValue) {
  const auto half = [](float value) { return Vector<Float16>({hwy::F16FromF32(value)}); };
  EXPECT_EQ(Difference(half(1), half(1.001), {}), "");
  EXPECT_EQ(Difference(half(1), half(1.5), {}),
            "1 of 1 elements differ; element 0 is 1, expected 1.5");
}

TEST(Difference, NamesTypesShapesAndPlacesInSequences) {
  const OrtValue one = Vector<float>({1});
  const auto sequence = [](const std::vector<OrtValue>& tensors) {
    return OrtValue::Sequence(DataType::kFloat32, tensors);
  };
  EXPECT_EQ(Difference(one, Vector<double>({1}), {}), "got float[1], expected double[1]");
  EXPECT_EQ(Difference({}, one, {}), "got nothing, expected float[1]");
  EXPECT_EQ(Difference({}, {}, {}), "");
  EXPECT_EQ(Difference(sequence({one, one}), sequence({one, Vector<float>({1, 1})}), {}),
            "tensor 1: got float[1], expected float[2]");
  EXPECT_NE(Difference(sequence({one, one}), sequence({one}), {}), "");
}

TEST(DifferenceFromDeclared, ChecksRankAndFixedDimensions) {
  const OrtValue tensor = OrtValue::Allocate(DataType::kFloat32, {2, 3});
  const auto check = [&](const std::vector<Dimension>& shape) {
    return DifferenceFromDeclared(tensor, {.shape = shape});
  };
  EXPECT_EQ(DifferenceFromDeclared(tensor, {}), "");
  EXPECT_EQ(check({{}, {.size = 3}}), "");
  EXPECT_EQ(check({{}, {.size = 4}}), "got float[2,3], but the model declares [?,4]");
  EXPECT_NE(check({{.size = 2}}), "");
}

}  // namespace
}  // namespace tenon
