#include "core/planner/intervals.h"

#include <gmock/gmock.h>

#include <limits>
#include <random>
#include <vector>

namespace tenon::planner {
namespace {

using testing::Optional;
using testing::Pair;
using Intervals = std::vector<Interval>;

auto Overlap(const Intervals& intervals, const std::vector<size_t>& offsets) {
  return FindOverlap(intervals, offsets);
}

TEST(LowerBound, IsTheLargestSumAliveAtOnce) {
  EXPECT_EQ(LowerBound({}), 0);
  EXPECT_EQ(LowerBound(Intervals{{0, 3, 4}, {2, 5, 8}, {4, 6, 16}}), 24);
}

TEST(LowerBound, ABufferIsDeadAtItsUpperEnd) {
  EXPECT_EQ(LowerBound(Intervals{{2, 4, 8}, {0, 2, 4}}), 8);
  EXPECT_EQ(LowerBound(Intervals{{0, 4, 4}, {2, 2, 100}, {3, 1, 100}}), 4);
}

TEST(FindOverlap, TouchingInTimeOrSpaceIsNoOverlap) {
  EXPECT_FALSE(Overlap({{0, 2, 4}, {2, 4, 4}}, {0, 0}));
  EXPECT_FALSE(Overlap({{0, 2, 4}, {0, 2, 4}}, {4, 0}));
}

TEST(FindOverlap, EmptyIntervalsOverlapNothing) {
  EXPECT_FALSE(Overlap({{0, 4, 8}, {0, 4, 0}, {1, 1, 8}}, {0, 4, 0}));
}

TEST(FindOverlap, NamesTheTwoBuffers) {
  const Intervals intervals = {{2, 4, 4}, {0, 9, 4}, {0, 3, 4}};
  EXPECT_THAT(Overlap(intervals, {7, 0, 4}), Optional(Pair(0, 2)));
  EXPECT_THAT(Overlap(intervals, {4, 7, 0}), Optional(Pair(0, 1)));
  EXPECT_THAT(Overlap(intervals, {8, 0, 0}), Optional(Pair(1, 2)));
}

TEST(FindOverlap, HugeOffsetsDoNotWrapAround) {
  constexpr size_t kLast = std::numeric_limits<size_t>::max();
  EXPECT_TRUE(Overlap({{0, 1, 8}, {0, 1, 8}}, {kLast - 1, kLast}));
}

TEST(FindOverlap, AgreesWithComparingEveryPair) {
  for (int seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    Intervals intervals(6);
    std::vector<size_t> offsets;
    bool expected = false;
    for (Interval& a : intervals) {
      a.lower = random() % 6;
      a.upper = a.lower + 1 + random() % 3;
      a.size = 1 + random() % 4;
      const size_t offset = random() % 16;
      for (size_t i = 0; i < offsets.size(); ++i) {
        const Interval& b = intervals[i];
        expected |= a.lower < b.upper && b.lower < a.upper && offset < offsets[i] + b.size &&
                    offsets[i] < offset + a.size;
      }
      offsets.push_back(offset);
    }
    ASSERT_EQ(Overlap(intervals, offsets).has_value(), expected) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tenon::planner
