#include "core/planner/task_order.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace tenon::planner {
namespace {

// Task i writes buffer i.
std::vector<Task> TasksThatRead(const std::vector<std::vector<int32_t>>& reads) {
  std::vector<Task> tasks;
  tasks.reserve(reads.size());
  for (const auto& read : reads)
    tasks.push_back({read, read, {static_cast<int32_t>(tasks.size())}});
  return tasks;
}

std::vector<int32_t> AsGiven(size_t tasks) {
  std::vector<int32_t> order(tasks);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

TEST(TaskOrder, FinishesOneWideBranchBeforeItStartsTheNext) {
  const auto tasks = TasksThatRead({{}, {}, {}, {0}, {1}, {2}, {3, 4, 5}});
  const std::vector<size_t> sizes = {100, 100, 100, 1, 1, 1, 1};
  EXPECT_EQ(PeakOfOrder(tasks, sizes, AsGiven(7)), 301);
  EXPECT_EQ(PeakOfOrder(tasks, sizes, OrderForLowPeak(tasks, sizes)), 103);
}

TEST(TaskOrder, KeepsAnOrderThatIsAsGood) {
  const auto tasks = TasksThatRead({{}, {0}, {0}, {1, 2}});
  EXPECT_EQ(OrderForLowPeak(tasks, std::vector<size_t>{8, 8, 8, 8}), AsGiven(4));
}

TEST(TaskOrder, IsValidAndNeverWorse) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::vector<int32_t>> reads(30);
    std::vector<size_t> sizes;
    for (int32_t task = 0; task < 30; ++task) {
      sizes.push_back(size_t{1} << random() % 12);
      for (int32_t earlier = 0; earlier < task; ++earlier) {
        if (random() % 12 == 0) reads[task].push_back(earlier);
      }
    }
    const auto tasks = TasksThatRead(reads);
    const std::vector<int32_t> order = OrderForLowPeak(tasks, sizes);
    ASSERT_THAT(order, testing::UnorderedElementsAreArray(AsGiven(30)));
    for (auto task = order.begin(); task != order.end(); ++task) {
      for (const int32_t read : reads[*task]) ASSERT_LT(std::ranges::find(order, read), task);
    }
    EXPECT_LE(PeakOfOrder(tasks, sizes, order), PeakOfOrder(tasks, sizes, AsGiven(30)));
  }
}

}  // namespace
}  // namespace tenon::planner
