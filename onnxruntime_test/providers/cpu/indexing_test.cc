#include <algorithm>
#include <limits>

#include "onnxruntime_test/support/small_tensors.h"

namespace tenon::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST(Gather, PutsTheIndicesInPlaceOfTheAxis) {
  const OrtValue x = Counting({2, 3});
  EXPECT_TRUE(Gives({"Gather", {x, Int64s({}, {-1})}}, {Floats({3}, {3, 4, 5})}));
  EXPECT_TRUE(Gives({"Gather", {x, MakeTensor<int32_t>({2, 1}, {2, 0})}, {{"axis", -1}}},
                    {Floats({2, 2, 1}, {2, 0, 5, 3})}));
  EXPECT_TRUE(Gives({"Gather", {x, Ints({})}}, {Counting({0, 3})}));
}

TEST(Gather, SharesLargeWorkAmongThreads) {
  const OrtValue indices = RandomTensor(DataType::kInt64, {7001}, 1, 0, 50);
  const std::vector<double> picked = Doubles(indices);
  std::vector<float> expected;
  for (int row = 0; row < 9; ++row) {
    for (const double index : picked) expected.push_back(row * 50 + index);
  }
  EXPECT_TRUE(Gives({"Gather", {Counting({9, 50}), indices}, {{"axis", 1}}},
                    {Floats({9, 7001}, expected)}));
}

TEST(Indices, OutOfRangeAreNamed) {
  const OrtValue x = Counting({3});
  const OrtValue update = Counting({1});
  for (const int64_t index : {int64_t{3}, int64_t{-4}, std::numeric_limits<int64_t>::min()}) {
    const auto named = FailsWith(absl::StrCat("index ", index, " is out of range [-3, 2]"));
    EXPECT_THAT(RunNode({"Gather", {x, Ints({0, index})}}), named);
    EXPECT_THAT(RunNode({"GatherElements", {x, Ints({index})}}), named);
    EXPECT_THAT(RunNode({"GatherND", {x, Ints({index})}}), named);
    EXPECT_THAT(RunNode({"ScatterElements", {x, Ints({index}), update}}), named);
    EXPECT_THAT(RunNode({"ScatterND", {x, Int64s({1, 1}, {index}), update}}), named);
  }
  EXPECT_THAT(RunNode({"Gather", {Counting({0}), Ints({0})}}), FailsWith("the axis is empty"));
}

TEST(Indices, OfTheWrongShapeOrTypeAreRefused) {
  const OrtValue x = Counting({2, 2});
  EXPECT_THAT(RunNode({"Gather", {x, x}}), FailsWith("input 1 is float"));
  EXPECT_THAT(RunNode({"GatherElements", {x, Int64s({1, 3}, {0, 0, 0})}}), FailsWith("not suit"));
  EXPECT_THAT(RunNode({"GatherND", {x, Ints({0, 0, 0})}}), FailsWith("not suit"));
  EXPECT_THAT(RunNode({"GatherND", {x, Int64s({}, {0})}}), FailsWith("not suit"));
  EXPECT_THAT(RunNode({"ScatterND", {x, Ints({0}), x}}), FailsWith("updates have shape [2,2]"));
}

TEST(GatherElements, TakesIndicesSmallerThanTheData) {
  const OrtValue x = Counting({3, 3});
  const OrtValue indices = Int64s({2, 2}, {2, -3, 1, 1});
  EXPECT_TRUE(Gives({"GatherElements", {x, indices}}, {Floats({2, 2}, {6, 1, 3, 4})}));
  EXPECT_TRUE(
      Gives({"GatherElements", {x, indices}, {{"axis", 1}}}, {Floats({2, 2}, {2, 0, 4, 4})}));
}

TEST(GatherND, PicksElementsOrSlices) {
  const OrtValue x = Counting({2, 2, 2});
  EXPECT_TRUE(Gives({"GatherND", {x, Int64s({2, 3}, {1, 0, 1, 0, -1, 0})}}, {Floats({2}, {5, 2})}));
  EXPECT_TRUE(Gives({"GatherND", {x, Int64s({2, 1}, {1, 0})}, {{"batch_dims", 1}}},
                    {Floats({2, 2}, {2, 3, 4, 5})}));
}

TEST(ScatterND, ReplacesSlices) {
  const OrtValue x = Counting({3, 2});
  EXPECT_TRUE(Gives({"ScatterND", {x, Int64s({2, 1}, {-1, 0}), Floats({2, 2}, {6, 7, 8, 9})}},
                    {Floats({3, 2}, {8, 9, 2, 3, 6, 7})}));
  EXPECT_TRUE(Gives({"ScatterND", {x, Int64s({0, 1}, {}), Counting({0, 2})}}, {x}));
}

NodeCase ScatterTwice(const OrtValue& data, const OrtValue& updates, const char* reduction) {
  return {"ScatterElements", {data, Ints({1, 1}), updates}, {{"reduction", reduction}}};
}

TEST(ScatterElements, ReducesRepeatedIndicesInOrder) {
  using enum DataType;
  const std::pair<const char*, double> results[] = {
      {"none", 2}, {"add", 10}, {"mul", 30}, {"max", 5}, {"min", 2}};
  for (const DataType type : {kFloat32, kFloat16, kBFloat16, kInt8, kUint64}) {
    for (const auto& [reduction, result] : results) {
      EXPECT_TRUE(Gives(
          ScatterTwice(MakeTensor(type, {2}, {1, 3}), MakeTensor(type, {2}, {5, 2}), reduction),
          {MakeTensor(type, {2}, {1, result})}))
          << reduction;
    }
  }
}

TEST(ScatterElements, WrapsIntegersAndKeepsNan) {
  const int64_t max = std::numeric_limits<int64_t>::max();
  EXPECT_TRUE(Gives(ScatterTwice(Ints({0, max}), Ints({max, 5}), "add"), {Ints({0, 3})}));
  EXPECT_TRUE(
      Gives(ScatterTwice(Counting({2}), Floats({2}, {kNan, 5}), "max"), {Floats({2}, {0, kNan})}));
}

TEST(TopK, OrdersTiesByIndexAndNanAboveAll) {
  const OrtValue x = Floats({6}, {-0.0F, kInfinity, -2, kNan, 0, -1});
  EXPECT_TRUE(
      Gives({"TopK", {x, Ints({3})}}, {Floats({3}, {kNan, kInfinity, 0}), Ints({3, 1, 0})}));
  EXPECT_TRUE(Gives({"TopK", {x, Ints({4})}, {{"largest", 0}}},
                    {Floats({4}, {-2, -1, 0, 0}), Ints({2, 5, 0, 4})}));
  EXPECT_TRUE(Gives({"TopK", {Ints({-5, 3})}, {{"k", 1}}, 2, 9}, {Ints({3}), Ints({1})}));
  EXPECT_THAT(RunNode({"TopK", {x, Ints({7})}, {}, 2}), FailsWith("k is 7 but axis 0 has size 6"));
}

TEST(TopK, MissesNothingInALongLine) {
  std::vector<float> line(200, 1);
  line[70] = kNan;
  line[100] = 0;
  line[159] = 2;
  const OrtValue x = Floats({200}, line);
  EXPECT_TRUE(Gives({"TopK", {x, Ints({3})}}, {Floats({3}, {kNan, 2, 1}), Ints({70, 159, 0})}));
  EXPECT_TRUE(
      Gives({"TopK", {x, Ints({2})}, {{"largest", 0}}}, {Floats({2}, {0, 1}), Ints({100, 0})}));
}

TEST(TopK, MatchesAStableSortAlongAnOuterAxis) {
  constexpr int64_t kSize = 700;
  constexpr int64_t kInner = 30;
  constexpr int64_t kTop = 300;
  const OrtValue x = RandomTensor(DataType::kInt16, {2, kSize, kInner}, 1, -200, 200);
  const std::vector<double> in = Doubles(x);
  std::vector<double> values(2 * kTop * kInner);
  std::vector<int64_t> indices(values.size());
  for (int64_t line = 0; line < 2 * kInner; ++line) {
    const auto at = [&](int64_t size, int64_t i) {
      return (line / kInner * size + i) * kInner + line % kInner;
    };
    std::vector<int64_t> order(kSize);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-in[at(kSize, i)], i); });
    for (int64_t i = 0; i < kTop; ++i) {
      values[at(kTop, i)] = in[at(kSize, order[i])];
      indices[at(kTop, i)] = order[i];
    }
  }
  const Dims shape = {2, kTop, kInner};
  EXPECT_TRUE(Gives({"TopK", {x, Ints({kTop})}, {{"axis", 1}}},
                    {MakeTensor(x.type(), shape, values), Int64s(shape, indices)}));
}

TEST(NonZero, ListsCoordinatesByAxis) {
  EXPECT_TRUE(Gives({"NonZero", {Floats({2, 2, 2}, {0, 1, -0.0F, 0, 0, 0, kNan, -1})}},
                    {Int64s({3, 3}, {0, 1, 1, 0, 1, 1, 1, 0, 1})}));
  EXPECT_TRUE(Gives({"NonZero", {MakeTensor<int8_t>({2}, {0, -128})}}, {Int64s({1, 1}, {1})}));
  EXPECT_TRUE(Gives({"NonZero", {Floats({1, 1}, {0})}}, {Int64s({2, 0}, {})}));
  EXPECT_TRUE(Gives({"NonZero", {Floats({}, {1})}}, {Int64s({0, 1}, {})}));
}

TEST(Compress, SelectsAlongAnAxisOrFromAllElements) {
  const OrtValue x = Counting({2, 3});
  const OrtValue condition = MakeTensor<bool>({3}, {true, false, true});
  EXPECT_TRUE(Gives({"Compress", {x, condition}, {{"axis", -1}}}, {Floats({2, 2}, {0, 2, 3, 5})}));
  EXPECT_TRUE(Gives({"Compress", {x, condition}}, {Floats({2}, {0, 2})}));
  EXPECT_THAT(RunNode({"Compress", {x, condition}, {{"axis", 0}}}), FailsWith("entry 2 of only 2"));
}

}  // namespace
}  // namespace tenon::test
