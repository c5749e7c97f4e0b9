#include "core/common/shape.h"

#include "core/common/loop_nest.h"
#include "onnxruntime_test/support/kernel_test.h"

namespace tenon {
namespace {

using test::FailsWith;
using testing::ElementsAre;

TEST(ByteSize, RefusesWhatCannotExist) {
  EXPECT_EQ(*ByteSize(DataType::kFloat32, {2, 3}), 24);
  EXPECT_EQ(*ByteSize(DataType::kInt64, {}), 8);
  EXPECT_EQ(*ByteSize(DataType::kInt64, {5, 0}), 0);
  EXPECT_THAT(ByteSize(DataType::kFloat32, {2, -1}), FailsWith("negative"));
  EXPECT_THAT(ByteSize(DataType::kFloat32, {1LL << 40, 1LL << 40}), FailsWith("limit"));
  EXPECT_THAT(ByteSize(DataType::kFloat32, {0, 1LL << 40, 1LL << 40}), FailsWith("limit"));
  EXPECT_THAT(ByteSize(DataType::kFloat32, Dims::Filled(kMaxRank + 1, 1)), FailsWith("at most 12"));
  EXPECT_THAT(ByteSize(DataType::kUndefined, {1}), FailsWith("unsupported"));
}

TEST(BroadcastShapes, FollowsNumPy) {
  EXPECT_THAT(*BroadcastShapes({3, 1}, {2, 1, 4}), ElementsAre(2, 3, 4));
  EXPECT_THAT(*BroadcastShapes({1}, {0}), ElementsAre(0));
  EXPECT_THAT(BroadcastShapes({2, 3}, {2}), FailsWith("[2,3] and [2]"));
}

TEST(LoopNest, MergesOnlyWhatEveryOperandAllows) {
  const Dims shape = {2, 1, 3, 4};
  EXPECT_THAT(LoopNest<1>(shape, {DenseStrides(shape)}).shape(), ElementsAre(24));
  EXPECT_THAT(LoopNest<2>(shape, {DenseStrides(shape), Dims{0, 0, 0, 1}}).shape(),
              ElementsAre(6, 4));
}

TEST(LoopNest, RunsStartAndEndAnywhere) {
  const LoopNest<1> transposed({2, 2, 3}, {Dims{1, 2, 4}});
  std::vector<int64_t> visited;
  transposed.ForEachRun(2, 10, [&](int64_t, const auto& offsets, int64_t count) {
    for (int64_t i = 0; i < count; ++i) visited.push_back(offsets[0] + 4 * i);
  });
  EXPECT_THAT(visited, ElementsAre(8, 2, 6, 10, 1, 5, 9, 3));
}

}  // namespace
}  // namespace tenon
