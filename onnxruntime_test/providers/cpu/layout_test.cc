#include <limits>

#include "onnxruntime_test/support/small_tensors.h"

namespace tenon::test {
namespace {

using List = std::vector<int64_t>;
constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr int64_t kMin = std::numeric_limits<int64_t>::min();

TEST(Transpose, PermutesOrReversesAxes) {
  EXPECT_TRUE(Gives({"Transpose", {Counting({2, 3})}}, {Floats({3, 2}, {0, 3, 1, 4, 2, 5})}));
  EXPECT_TRUE(Gives({"Transpose", {Counting({2, 2, 2})}, {{"perm", List{1, 2, 0}}}},
                    {Floats({2, 2, 2}, {0, 4, 1, 5, 2, 6, 3, 7})}));
  EXPECT_TRUE(Gives({"Transpose", {Counting({})}}, {Counting({})}));
}

TEST(Transpose, MovesLargeMatricesOfEveryWidth) {
  using enum DataType;
  constexpr int64_t kRows = 131;
  constexpr int64_t kColumns = 203;
  for (const DataType type : {kInt8, kFloat16, kFloat32, kFloat64}) {
    const OrtValue x = RandomTensor(type, {kRows, kColumns}, 1, -100, 100);
    const std::vector<double> in = Doubles(x);
    std::vector<double> out(in.size());
    for (size_t i = 0; i < in.size(); ++i) out[i % kColumns * kRows + i / kColumns] = in[i];
    EXPECT_TRUE(Gives({"Transpose", {x}}, {MakeTensor(type, {kColumns, kRows}, out)}));
  }
}

TEST(Transpose, RefusesABadPermutation) {
  const OrtValue x = Counting({2, 3});
  EXPECT_THAT(RunNode({"Transpose", {x}, {{"perm", List{1, 1}}}}), FailsWith("not a permutation"));
  EXPECT_THAT(RunNode({"Transpose", {x}, {{"perm", List{0}}}}), FailsWith("must be of rank 1"));
}

NodeCase SliceOfFive(int64_t start, int64_t end, int64_t step) {
  return {"Slice", {Counting({5}), Ints({start}), Ints({end}), {}, Ints({step})}};
}

TEST(Slice, ClampsBoundsInBothDirections) {
  EXPECT_TRUE(Gives(SliceOfFive(-4, kMax, 2), {Floats({2}, {1, 3})}));
  EXPECT_TRUE(Gives(SliceOfFive(kMax, kMin, -2), {Floats({3}, {4, 2, 0})}));
  EXPECT_TRUE(Gives(SliceOfFive(3, 0, -1), {Floats({3}, {3, 2, 1})}));
  EXPECT_TRUE(Gives(SliceOfFive(kMin, kMax, kMax), {Floats({1}, {0})}));
  EXPECT_TRUE(Gives(SliceOfFive(kMax, kMin, kMin), {Floats({1}, {4})}));
  EXPECT_TRUE(Gives(SliceOfFive(4, 2, 1), {Floats({0}, {})}));
}

TEST(Slice, TakesAttributesOrNarrowIntegers) {
  const OrtValue x = Counting({2, 3});
  const OrtValue expected = Floats({2, 2}, {1, 2, 4, 5});
  const auto narrow = [](int32_t value) { return MakeTensor<int32_t>({1}, {value}); };
  EXPECT_TRUE(Gives({"Slice", {x, narrow(1), narrow(9), narrow(-1)}}, {expected}));
  EXPECT_TRUE(
      Gives({"Slice", {x}, {{"starts", List{0, 1}}, {"ends", List{2, 3}}}, 1, 9}, {expected}));
}

TEST(Slice, RefusesBadLists) {
  const OrtValue x = Counting({5});
  EXPECT_THAT(RunNode(SliceOfFive(0, 5, 0)), FailsWith("step on axis 0 is 0"));
  EXPECT_THAT(RunNode({"Slice", {x, Ints({0}), Ints({})}}), FailsWith("differ in length"));
  EXPECT_THAT(RunNode({"Slice", {x, Ints({0, 0}), Ints({1, 1})}}), FailsWith("slice 2 axes"));
}

TEST(Expand, BroadcastsBothWays) {
  EXPECT_TRUE(Gives({"Expand", {Counting({2, 1}), Ints({2, 1, 2})}},
                    {Floats({2, 2, 2}, {0, 0, 1, 1, 0, 0, 1, 1})}));
  EXPECT_THAT(RunNode({"Expand", {Counting({2}), Ints({3})}}), FailsWith("broadcast"));
  EXPECT_THAT(RunNode({"Expand", {Counting({1}), Ints({kMax})}}), FailsWith("limit"));
}

TEST(Tile, RepeatsEachAxis) {
  EXPECT_TRUE(Gives({"Tile", {Counting({2, 2}), Ints({2, 2})}},
                    {Floats({4, 4}, {0, 1, 0, 1, 2, 3, 2, 3, 0, 1, 0, 1, 2, 3, 2, 3})}));
  EXPECT_TRUE(Gives({"Tile", {Counting({2}), Ints({0})}}, {Counting({0})}));
  EXPECT_THAT(RunNode({"Tile", {Counting({2}), Ints({-1})}}), FailsWith("do not suit"));
  EXPECT_THAT(RunNode({"Tile", {Counting({2}), Ints({kMax})}}), FailsWith("overflows"));
}

TEST(DepthToSpace, OrdersDepthByModeAndIsUndoneBySpaceToDepth) {
  const OrtValue deep = Counting({1, 8, 1, 1});
  const OrtValue wide = Floats({1, 2, 2, 2}, {0, 2, 4, 6, 1, 3, 5, 7});
  EXPECT_TRUE(Gives({"DepthToSpace", {deep}, {{"blocksize", 2}}}, {wide}));
  EXPECT_TRUE(Gives({"DepthToSpace", {deep}, {{"blocksize", 2}, {"mode", "CRD"}}},
                    {Counting({1, 2, 2, 2})}));
  const OrtValue x = Counting({2, 18, 4, 5});
  const OrtValue spread = Evaluate({"DepthToSpace", {x}, {{"blocksize", 3}}});
  EXPECT_TRUE(Gives({"SpaceToDepth", {spread}, {{"blocksize", 3}}}, {x}));
  EXPECT_THAT(RunNode({"SpaceToDepth", {x}, {{"blocksize", 2}}}), FailsWith("whole blocks"));
  EXPECT_THAT(RunNode({"DepthToSpace", {x}, {{"blocksize", 0}}}), FailsWith("blocksize 0"));
}

TEST(Concat, JoinsAnyNumberOfParts) {
  EXPECT_TRUE(Gives(
      {"Concat", {Counting({2, 2}), Counting({2, 0}), Floats({2, 1}, {8, 9})}, {{"axis", -1}}},
      {Floats({2, 3}, {0, 1, 8, 2, 3, 9})}));
  EXPECT_TRUE(Gives({"Concat", std::vector(40, Ints({7})), {{"axis", 0}}}, {Ints(List(40, 7))}));
}

TEST(Concat, RefusesPartsThatDiffer) {
  const OrtValue x = Counting({2, 2});
  EXPECT_THAT(RunNode({"Concat", {x, Counting({2, 3})}, {{"axis", 0}}}),
              FailsWith("cannot join [2,2] and [2,3] along axis 0"));
  EXPECT_THAT(RunNode({"Concat", {x, Ints({1})}, {{"axis", 0}}}), FailsWith("input 1 is int64"));
}

TEST(Split, TakesSizesOrDividesTheAxis) {
  EXPECT_TRUE(Gives({"Split", {Counting({2, 3}), Ints({1, 0, 2})}, {{"axis", 1}}},
                    {Floats({2, 1}, {0, 3}), Counting({2, 0}), Floats({2, 2}, {1, 2, 4, 5})}));
  EXPECT_TRUE(Gives({"Split", {Counting({5})}, {{"num_outputs", 2}}},
                    {Counting({3}), Floats({2}, {3, 4})}));
  EXPECT_TRUE(Gives({"Split", {Ints(List(20, 7)), Ints(List(20, 1))}}, std::vector(20, Ints({7}))));
}

TEST(Split, RefusesSizesThatDoNotFit) {
  const OrtValue x = Counting({5});
  EXPECT_THAT(RunNode({"Split", {x, Ints({2, 2})}, {}, 2}), FailsWith("add up to 4"));
  EXPECT_THAT(RunNode({"Split", {x, Ints({6, -1})}, {}, 2}), FailsWith("negative size"));
  EXPECT_THAT(RunNode({"Split", {x, Ints({5})}, {}, 2}), FailsWith("1 sizes for 2 outputs"));
  EXPECT_THAT(RunNode({"Split", {x}, {}, 2, 13}), FailsWith("equal parts"));
}

NodeCase Pad(const OrtValue& x, const List& pads, const char* mode) {
  return {"Pad", {x, Ints(pads)}, {{"mode", mode}}};
}

TEST(Pad, RepeatsThePatternBeyondOnePeriod) {
  const OrtValue x = Floats({3}, {1, 2, 3});
  EXPECT_TRUE(Gives(Pad(x, {5, 1}, "constant"), {Floats({9}, {0, 0, 0, 0, 0, 1, 2, 3, 0})}));
  EXPECT_TRUE(Gives(Pad(x, {4, 2}, "edge"), {Floats({9}, {1, 1, 1, 1, 1, 2, 3, 3, 3})}));
  EXPECT_TRUE(Gives(Pad(x, {5, 1}, "reflect"), {Floats({9}, {2, 1, 2, 3, 2, 1, 2, 3, 2})}));
  EXPECT_TRUE(Gives(Pad(x, {1, 5}, "wrap"), {Floats({9}, {3, 1, 2, 3, 1, 2, 3, 1, 2})}));
}

TEST(Pad, FillsCorners) {
  const OrtValue x = Counting({2, 2});
  EXPECT_TRUE(
      Gives(Pad(x, {1, 0, 0, 1}, "reflect"), {Floats({3, 3}, {2, 3, 2, 0, 1, 0, 2, 3, 2})}));
  EXPECT_TRUE(Gives({"Pad", {x}, {{"pads", List{0, 1, 1, 0}}, {"value", 9.0F}}, 1, 10},
                    {Floats({3, 3}, {9, 0, 1, 9, 2, 3, 9, 9, 9})}));
  EXPECT_TRUE(Gives({"Pad", {x, Ints({1, 0}), Floats({}, {7}), Ints({-1})}},
                    {Floats({2, 3}, {7, 0, 1, 7, 2, 3})}));
}

TEST(Pad, CropsBeforeItPads) {
  const OrtValue x = Floats({3}, {1, 2, 3});
  EXPECT_TRUE(Gives(Pad(x, {-1, 2}, "wrap"), {Floats({4}, {2, 3, 2, 3})}));
  EXPECT_TRUE(Gives(Pad(x, {-5, 4}, "constant"), {Floats({2}, {0, 0})}));
  EXPECT_TRUE(Gives(Pad(x, {5, -6}, "constant"), {Floats({2}, {0, 0})}));
  EXPECT_THAT(RunNode(Pad(x, {-3, 1}, "edge")), FailsWith("empty axis"));
  EXPECT_THAT(RunNode(Pad(x, {-2, -2}, "constant")), FailsWith("cannot pad axis 0"));
  EXPECT_THAT(RunNode(Pad(x, {kMax, kMax}, "constant")), FailsWith("cannot pad axis 0"));
  EXPECT_THAT(RunNode(Pad(x, {1}, "constant")), FailsWith("need 2 pads"));
}

TEST(Trilu, KeepsOneSideOfADiagonal) {
  const OrtValue x = Floats({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(Gives({"Trilu", {x}}, {Floats({2, 3}, {1, 2, 3, 0, 5, 6})}));
  EXPECT_TRUE(
      Gives({"Trilu", {x, Int64s({}, {1})}, {{"upper", 0}}}, {Floats({2, 3}, {1, 2, 0, 4, 5, 6})}));
  EXPECT_TRUE(Gives({"Trilu", {x, Int64s({}, {kMin})}}, {x}));
  EXPECT_TRUE(Gives({"Trilu", {x, Int64s({}, {kMax})}, {{"upper", 0}}}, {x}));
  EXPECT_TRUE(Gives({"Trilu", {Counting({2, 2, 1})}}, {Floats({2, 2, 1}, {0, 0, 2, 0})}));
  EXPECT_THAT(RunNode({"Trilu", {Counting({3})}}), FailsWith("holds no matrix"));
}

}  // namespace
}  // namespace tenon::test
