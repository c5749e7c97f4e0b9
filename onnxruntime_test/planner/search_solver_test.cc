#include "core/planner/search_solver.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "core/planner/greedy_solver.h"

namespace tenon::planner {
namespace {

using testing::ElementsAre;
using Intervals = std::vector<Interval>;

// The searches that use it end by themselves, so their results do not depend on the clock.
constexpr auto kNoLimit = std::chrono::duration<double>::max();
constexpr auto kGreedyOnly = std::chrono::seconds(0);

// Checks what every solution promises.
Solution Solve(const Intervals& intervals,
               const SearchOptions& options = {.time_limit = kNoLimit}) {
  Solution solution = Search(intervals, options);
  EXPECT_EQ(solution.offsets.size(), intervals.size());
  EXPECT_EQ(FindOverlap(intervals, solution.offsets), std::nullopt);
  size_t top = 0;
  for (size_t i = 0; i < intervals.size(); ++i) {
    if (!intervals[i].empty()) top = std::max(top, solution.offsets[i] + intervals[i].size);
  }
  EXPECT_EQ(solution.bytes, top);
  return solution;
}

bool Meet(const Interval& a, const Interval& b) { return a.lower < b.upper && b.lower < a.upper; }

// Dropping the buffers one by one gives an optimal placement for some order.
size_t BruteForce(const Intervals& intervals) {
  std::vector<size_t> order(intervals.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<size_t> tops(intervals.size());
  size_t best = std::numeric_limits<size_t>::max();
  do {
    for (size_t i = 0; i < order.size(); ++i) {
      size_t offset = 0;
      for (size_t k = 0; k < i; ++k) {
        if (Meet(intervals[order[i]], intervals[order[k]])) offset = std::max(offset, tops[k]);
      }
      tops[i] = offset + intervals[order[i]].size;
    }
    best = std::min(best, std::ranges::max(tops));
  } while (std::ranges::next_permutation(order).found);
  return best;
}

Intervals Scattered(int seed, int count, int time, int longest, int largest) {
  std::mt19937 random(seed);
  Intervals intervals(count);
  for (Interval& interval : intervals) {
    interval.lower = random() % time;
    interval.upper = interval.lower + 1 + random() % longest;
    interval.size = 1 + random() % largest;
  }
  return intervals;
}

// Pieces that fill a rectangle of `time` by `bytes` with no byte to spare, in random order.
Intervals Tiling(int seed, int time, size_t bytes) {
  std::mt19937 random(seed);
  Intervals intervals;
  std::vector<size_t> filled(time);
  while (std::ranges::min(filled) < bytes) {
    const auto first = std::ranges::min_element(filled);
    const size_t floor = *first;
    const auto level = std::find_if(first, filled.end(), [&](size_t h) { return h != floor; });
    const auto end = first + 1 + random() % (level - first);
    const size_t size = std::min<size_t>(1 + random() % (bytes / 3), bytes - floor);
    std::fill(first, end, floor + size);
    intervals.push_back({first - filled.begin(), end - filled.begin(), size});
  }
  std::ranges::shuffle(intervals, random);
  return intervals;
}

// At most 4 bytes are alive at once, but no placement is under 5.
Intervals AboveItsBound() {
  return {{0, 1, 2}, {0, 2, 2}, {1, 3, 1}, {1, 4, 1}, {2, 4, 1}, {2, 3, 1}, {3, 5, 2}, {4, 5, 2}};
}

TEST(Search, EmptyIntervalsTakeNoRoom) {
  EXPECT_EQ(Solve({}).bytes, 0);
  EXPECT_TRUE(Solve({{0, 5, 0}}).optimal);
  const Solution solution = Solve({{0, 5, 0}, {0, 5, 8}, {2, 2, 64}, {1, 3, 4}});
  EXPECT_EQ(solution.bytes, 12);
  EXPECT_THAT(solution.offsets, ElementsAre(0, 0, 0, 8));
}

TEST(Search, BeatsGreedyOnAChain) {
  const Intervals chain = {{0, 2, 3}, {1, 3, 2}, {2, 4, 2}, {3, 5, 3}};
  const Solution greedy = Solve(chain, {.time_limit = kGreedyOnly});
  EXPECT_EQ(greedy.bytes, 7);
  EXPECT_FALSE(greedy.optimal);
  EXPECT_EQ(Solve(chain).bytes, 5);
  EXPECT_EQ(Solve(chain, {.capacity = 7, .time_limit = kNoLimit}).offsets, greedy.offsets);
}

TEST(Search, ProvesAnOptimumAboveTheBound) {
  ASSERT_EQ(LowerBound(AboveItsBound()), 4);
  for (const size_t capacity : {0, 4}) {
    const Solution solution = Solve(AboveItsBound(), {capacity, kNoLimit});
    EXPECT_EQ(solution.bytes, 5);
    EXPECT_TRUE(solution.optimal);
  }
}

TEST(Search, TakesExtremeTimesAndSizes) {
  constexpr size_t kUnit = kMaxTotalSize / 16;
  const Intervals chain = {{std::numeric_limits<int64_t>::min(), 2, 3 * kUnit + 1},
                           {1, 3, 2 * kUnit},
                           {2, 4, 2 * kUnit},
                           {3, std::numeric_limits<int64_t>::max(), 3 * kUnit}};
  EXPECT_EQ(Solve(chain).bytes, 5 * kUnit + 1);
  EXPECT_EQ(Solve(chain, {std::numeric_limits<size_t>::max(), kNoLimit}).bytes, 7 * kUnit + 1);
}

TEST(Search, AgreesWithBruteForce) {
  for (int seed = 0; seed < 200; ++seed) {
    const Intervals intervals = Scattered(seed, 7, 6, 3, 9);
    ASSERT_EQ(Solve(intervals).bytes, BruteForce(intervals)) << "seed " << seed;
  }
}

// Random problems almost always reach their bound, which leaves the proofs untested.
TEST(Search, AgreesWithBruteForceAboveTheBound) {
  int above = 0;
  for (int seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    Intervals intervals = AboveItsBound();
    for (Interval& interval : intervals) interval.size = 10 * interval.size + random() % 4;
    const size_t best = BruteForce(intervals);
    ASSERT_EQ(Solve(intervals).bytes, best) << "seed " << seed;
    above += best > LowerBound(intervals);
  }
  EXPECT_GT(above, 20);
}

TEST(Search, ReassemblesTilingsInEitherDirectionOfTime) {
  for (int seed = 0; seed < 30; ++seed) {
    Intervals intervals = Tiling(seed, 16, 200);
    ASSERT_EQ(Solve(intervals).bytes, 200) << "seed " << seed;
    for (Interval& interval : intervals)
      interval = {-interval.upper, -interval.lower, interval.size};
    ASSERT_EQ(Solve(intervals).bytes, 200) << "seed " << seed;
  }
}

TEST(Search, SolvesManyIndependentPartsAtOnce) {
  Intervals intervals;
  for (int part = 0; part < 20; ++part) {
    for (const auto& [lower, upper, size] : Tiling(part, 10, 100)) {
      intervals.push_back({lower + 10 * part, upper + 10 * part, size});
    }
  }
  EXPECT_EQ(Solve(intervals).bytes, 100);
}

TEST(Search, AlignedSizesGiveAlignedOffsetsAndTheSameOnesAgain) {
  Intervals intervals = Scattered(1, 1000, 1000, 12, 50);
  for (Interval& interval : intervals) interval.size *= 64;
  const Solution solution = Solve(intervals);
  EXPECT_EQ(solution.bytes, LowerBound(intervals));
  for (const size_t offset : solution.offsets) ASSERT_EQ(offset % 64, 0);
  EXPECT_EQ(Solve(intervals).offsets, solution.offsets);
}

TEST(Search, IsNoWorseThanGreedyWhereverTheClockStopsIt) {
  for (int seed = 0; seed < 20; ++seed) {
    const Intervals intervals = Scattered(seed, 300, 500, 10 + 10 * seed, 1000);
    std::vector<Buffer> buffers;
    std::vector<std::pair<int32_t, int32_t>> pairs;
    for (int32_t a = 0; a < std::ssize(intervals); ++a) {
      buffers.push_back({.size = intervals[a].size});
      for (int32_t b = 0; b < a; ++b) {
        if (Meet(intervals[a], intervals[b])) pairs.emplace_back(a, b);
      }
    }
    std::vector<size_t> offsets(buffers.size());
    const size_t greedy =
        GreedySolver(buffers.size()).Solve(Conflicts(buffers.size(), pairs), buffers, offsets);
    for (const int milliseconds : {0, 1, 10}) {
      EXPECT_LE(Solve(intervals, {.time_limit = std::chrono::milliseconds(milliseconds)}).bytes,
                greedy);
    }
  }
}

TEST(Search, AProblemWithTooManyPairsIsOnlyPlacedGreedily) {
  constexpr size_t kCrowd = 4001;
  static_assert(kCrowd * (kCrowd - 1) / 2 > kMaxSearchedPairs);
  Intervals intervals = AboveItsBound();
  intervals.insert(intervals.end(), kCrowd, {0, 5, 4});
  EXPECT_FALSE(Solve(intervals).optimal);
}

TEST(Search, TriesOtherOrdersOfEqualSizesOnALargeProblem) {
  Intervals intervals = {{0, 2, 1}, {3, 5, 1}, {1, 3, 1}, {2, 4, 1}};
  intervals.insert(intervals.end(), 4001, {0, 5, 2});
  EXPECT_EQ(Solve(intervals, {.time_limit = kGreedyOnly}).bytes, 8005);
  EXPECT_EQ(Solve(intervals).bytes, 8004);
}

}  // namespace
}  // namespace tenon::planner
