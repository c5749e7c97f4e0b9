#include "core/common/thread_pool.h"

#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <latch>
#include <thread>
#include <vector>

namespace tenon {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(ThreadPool, RunsEachTaskOnceForEveryCaller) {
  ThreadPool pool({.threads = 4});
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&] {
      for (int tasks = 0; tasks < 200; ++tasks) {
        std::vector<int> runs(tasks);
        std::vector<std::atomic<int>> inside(pool.size());
        pool.For(tasks, [&](int64_t task, int worker) {
          EXPECT_EQ(inside[worker]++, 0);
          ++runs[task];
          --inside[worker];
        });
        EXPECT_THAT(runs, Each(1));
      }
    });
  }
}

TEST(ThreadPool, WakesSleepingThreads) {
  ThreadPool pool({.threads = 3, .spin = false});
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  std::latch all_inside(3);
  std::vector<int> tasks_of_worker(3);
  pool.For(3, [&](int64_t, int worker) {
    ++tasks_of_worker[worker];
    all_inside.arrive_and_wait();
  });
  EXPECT_THAT(tasks_of_worker, Each(1));
}

TEST(ThreadPool, HasThreadsAgainAfterAFork) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan allows no new thread after a fork";
#endif
  auto pool = std::make_unique<ThreadPool>(ThreadPoolOptions{.threads = 2});
  const auto meet = [&] {
    std::latch both_inside(2);
    pool->For(2, [&](int64_t, int) { both_inside.arrive_and_wait(); });
  };
  meet();
  EXPECT_EXIT((meet(), pool.reset(), _exit(0)), testing::ExitedWithCode(0), "");
  meet();
}

TEST(ThreadPool, SplitsRangesByGrain) {
  ThreadPool pool({.threads = 2});
  std::vector<int64_t> ends(3);
  pool.ForRanges(10, 4, [&](int64_t begin, int64_t end, int) { ends[begin / 4] = end; });
  EXPECT_THAT(ends, ElementsAre(4, 8, 10));
}

}  // namespace
}  // namespace tenon
