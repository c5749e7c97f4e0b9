#include <limits>

#include "onnxruntime_test/support/small_tensors.h"

namespace tenon::test {
namespace {

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

TEST(Shape, ClampsStartAndEnd) {
  const OrtValue x = Counting({2, 0, 4});
  EXPECT_TRUE(Gives({"Shape", {x}}, {Ints({2, 0, 4})}));
  EXPECT_TRUE(Gives({"Shape", {x}, {{"start", -2}, {"end", kMax}}}, {Ints({0, 4})}));
  EXPECT_TRUE(Gives({"Shape", {x}, {{"start", kMin}, {"end", -2}}}, {Ints({2})}));
  EXPECT_TRUE(Gives({"Shape", {x}, {{"start", 2}, {"end", 1}}}, {Ints({})}));
}

TEST(Size, IsAScalar) {
  EXPECT_TRUE(Gives({"Size", {Counting({2, 3})}}, {Int64s({}, {6})}));
  EXPECT_TRUE(Gives({"Size", {Counting({})}}, {Int64s({}, {1})}));
}

TEST(ConstantOfShape, FillsWithTheValue) {
  const ConstantPtr value = Constant::Of<int16_t>({1}, {-3});
  EXPECT_TRUE(Gives({"ConstantOfShape", {Ints({})}}, {Floats({}, {0})}));
  EXPECT_TRUE(Gives({"ConstantOfShape", {Ints({3, 50000})}, {{"value", value}}},
                    {MakeTensor({3, 50000}, std::vector<int16_t>(150000, -3))}));
  EXPECT_THAT(RunNode({"ConstantOfShape", {Ints({-1})}}), FailsWith("negative"));
  EXPECT_THAT(RunNode({"ConstantOfShape", {Ints({1})}, {{"value", Constant::Of<float>({0}, {})}}}),
              FailsWith("one element"));
}

template <typename T>
NodeCase Range(T start, T limit, T delta) {
  return {"Range",
          {MakeTensor<T>({}, {start}), MakeTensor<T>({}, {limit}), MakeTensor<T>({}, {delta})}};
}

TEST(Range, StopsBeforeTheLimit) {
  EXPECT_TRUE(Gives(Range<float>(1, 2.5F, 0.5F), {Floats({3}, {1, 1.5F, 2})}));
  EXPECT_TRUE(Gives(Range<int32_t>(3, -4, -3), {MakeTensor<int32_t>({3}, {3, 0, -3})}));
  EXPECT_TRUE(Gives(Range<int64_t>(5, 5, 1), {Ints({})}));
  EXPECT_TRUE(Gives(Range<float>(0, 5, -1), {Counting({0})}));
}

TEST(Range, CountsFloatsInDoublePrecision) {
  EXPECT_THAT(Evaluate(Range(0.2F, -0.1F, -0.1F)).shape(), testing::ElementsAre(3));
}

TEST(Range, IsExactAtTheEndsOfInt64) {
  EXPECT_THAT(Evaluate(Range(kMin, kMax, kMax)).values<int64_t>(),
              testing::ElementsAre(kMin, -1, kMax - 1));
  EXPECT_THAT(Evaluate(Range<int64_t>(kMax - 2, kMax, 1)).values<int64_t>(),
              testing::ElementsAre(kMax - 2, kMax - 1));
}

TEST(Range, RefusesToBeEndless) {
  EXPECT_THAT(RunNode(Range<int64_t>(0, 1, 0)), FailsWith("delta is 0"));
  EXPECT_THAT(RunNode(Range<int64_t>(kMin, kMax, 1)), FailsWith("too many elements"));
  EXPECT_THAT(RunNode(Range<float>(0, kNan, 1)), FailsWith("too many elements"));
}

TEST(EyeLike, SetsOneDiagonal) {
  const OrtValue x = Counting({2, 3});
  EXPECT_TRUE(Gives({"EyeLike", {x}, {{"k", 1}}}, {Floats({2, 3}, {0, 1, 0, 0, 0, 1})}));
  EXPECT_TRUE(
      Gives({"EyeLike", {x}, {{"k", -1}, {"dtype", 7}}}, {Int64s({2, 3}, {0, 0, 0, 1, 0, 0})}));
  EXPECT_TRUE(Gives({"EyeLike", {x}, {{"k", kMin}}}, {Floats({2, 3}, {0, 0, 0, 0, 0, 0})}));
  EXPECT_THAT(RunNode({"EyeLike", {x}, {{"dtype", 8}}}), FailsWith("element type 8"));
}

TEST(OneHot, IgnoresIndicesOutsideTheDepth) {
  const OrtValue values = Ints({5, 9});
  EXPECT_TRUE(Gives({"OneHot", {Floats({4}, {0.9F, -1, 2, kNan}), Floats({}, {2}), values}},
                    {Int64s({4, 2}, {9, 5, 5, 9, 5, 5, 5, 5})}));
  EXPECT_TRUE(Gives({"OneHot", {Ints({1, -1, 0}), Ints({2}), values}, {{"axis", 0}}, 1, 9},
                    {Int64s({2, 3}, {5, 5, 9, 9, 5, 5})}));
  EXPECT_THAT(RunNode({"OneHot", {Ints({0}), Ints({-2}), values}}), FailsWith("depth -2"));
  EXPECT_THAT(RunNode({"OneHot", {Ints({0}), Ints({2}), Ints({1})}}), FailsWith("[off, on]"));
}

}  // namespace
}  // namespace tenon::test
