#include "core/planner/greedy_solver.h"

#include <gmock/gmock.h>

#include <random>

namespace tenon::planner {
namespace {

using testing::ElementsAre;
using Pairs = std::vector<std::pair<int32_t, int32_t>>;

struct Solution {
  size_t arena;
  std::vector<size_t> offsets;
};

Solution Solve(const std::vector<Buffer>& buffers, const Pairs& pairs) {
  Solution solution = {.offsets = std::vector<size_t>(buffers.size())};
  solution.arena = GreedySolver(buffers.size())
                       .Solve(Conflicts(buffers.size(), pairs), buffers, solution.offsets);
  return solution;
}

TEST(GreedySolver, AChainAlternatesBetweenTwoPlaces) {
  const Solution solution = Solve({{8}, {8}, {8}, {8}}, {{0, 1}, {1, 2}, {2, 3}});
  EXPECT_EQ(solution.arena, 16);
  EXPECT_THAT(solution.offsets, ElementsAre(0, 8, 0, 8));
}

TEST(GreedySolver, TakesTheTightestGap) {
  // The first four lie end to end. The last may go under the first or the third.
  const Solution solution = Solve({{10}, {9}, {5}, {5}, {4}},
                                  {{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}, {2, 3}, {4, 1}, {4, 3}});
  EXPECT_THAT(solution.offsets, ElementsAre(0, 10, 19, 24, 19));
}

TEST(GreedySolver, AnHeirTakesOverTheBytesAndKeepsItsOwnConflicts) {
  const Solution solution = Solve({{8, 1}, {8, 2}, {8}, {16}}, {{0, 1}, {1, 2}, {2, 3}});
  EXPECT_THAT(solution.offsets, ElementsAre(16, 16, 16, 0));
}

TEST(GreedySolver, PartsLieWithinTheWholeThatJoinsThem) {
  // The second is gone before the other part is born, so it can lie where that will.
  const Solution solution =
      Solve({{8, 3, 0}, {8}, {8, 3, 8}, {16}}, {{0, 1}, {0, 2}, {0, 3}, {2, 3}});
  EXPECT_EQ(solution.arena, 16);
  EXPECT_THAT(solution.offsets, ElementsAre(0, 8, 8, 0));
}

// As in a DenseNet: each layer norms a copy of the map, makes 4 units of that and 1 of those, and
// joins the 1 to the map.
TEST(GreedySolver, AGrowingMapStaysAtTheBound) {
  std::vector<Buffer> buffers = {{2}};
  std::vector<std::pair<int32_t, int32_t>> pairs;
  for (int32_t map = 0; map < 24; map += 4) {
    const size_t size = buffers[map].size;
    buffers.insert(buffers.end(), {{size}, {4}, {1}, {size + 1}});
    for (int32_t i = 1; i <= 4; ++i) pairs.emplace_back(map, map + i);
    for (int32_t i = 1; i < 4; ++i) pairs.emplace_back(map + i, map + i + 1);
  }
  EXPECT_EQ(Solve(buffers, pairs).arena, 7 + 7 + 4);
}

TEST(GreedySolver, EmptyBuffersTakeNoRoom) {
  EXPECT_EQ(Solve({{0, 1}, {0}, {8}}, {{0, 1}, {0, 2}, {1, 2}}).arena, 8);
  EXPECT_EQ(Solve({}, {}).arena, 0);
}

TEST(GreedySolver, NeverOverlapsAConflict) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<Buffer> buffers(40);
    Pairs pairs;
    for (int32_t a = 0; a < std::ssize(buffers); ++a) {
      buffers[a].size = random() % 50;
      for (int32_t b = 0; b < a; ++b) {
        if (random() % 4 == 0) pairs.emplace_back(a, b);
      }
    }
    const auto [arena, offsets] = Solve(buffers, pairs);
    for (const auto& [a, b] : pairs) {
      const size_t a_end = offsets[a] + buffers[a].size;
      const size_t b_end = offsets[b] + buffers[b].size;
      ASSERT_LE(std::min(a_end, b_end), std::max(offsets[a], offsets[b])) << "seed " << seed;
      ASSERT_LE(std::max(a_end, b_end), arena);
    }
  }
}

}  // namespace
}  // namespace tenon::planner
