#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace tenon {

struct ThreadPoolOptions {
  int threads = 1;   // The calling thread counts as one.
  bool spin = true;  // Whether an idle thread polls briefly before it sleeps.
  bool flush_denormals = false;
  std::vector<std::vector<int>> affinities;  // Processors for each thread but the caller's.
};

// Shares the tasks of one step among threads, without allocating.
//
// Any thread may call it. It serves one caller at a time; the others run their tasks themselves,
// since the cores are busy anyway. So a result must not depend on which worker ran a task.
// In the child of a fork, it starts new threads when it is first used.
class ThreadPool {
 public:
  explicit ThreadPool(const ThreadPoolOptions& options = {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  // Calls `body(task, worker)` for each task in [0, tasks). No two calls with the same worker, a
  // number below size(), overlap. Each worker starts on its own run of consecutive tasks, so
  // steps that split their data alike find it in the same cache, and then helps the others.
  void For(int64_t tasks, absl::FunctionRef<void(int64_t task, int worker)> body);

  // Covers [0, count) with calls of `body(begin, end, worker)`. Each range but the last holds
  // `grain` items, whatever the number of threads.
  template <typename Body>
  void ForRanges(int64_t count, int64_t grain, Body&& body) {
    grain = std::max<int64_t>(grain, 1);
    For((count + grain - 1) / grain, [&](int64_t task, int worker) {
      body(task * grain, std::min(count, (task + 1) * grain), worker);
    });
  }

  // Sends the threads that are polling to sleep.
  void Rest() { resting_.store(true, std::memory_order_relaxed); }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void Start();
  bool ForgetParentsThreads();
  void Serve(int worker);
  void AwaitJobAfter(uint32_t seen);
  void Work(int worker);

  const ThreadPoolOptions options_;
  std::vector<Share> shares_;
  const absl::FunctionRef<void(int64_t, int)>* body_ = nullptr;
  std::atomic<bool> busy_ = false;
  std::atomic<bool> resting_ = false;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<uint32_t> job_number_ = 0;
  // The number of threads inside the job, plus kOpen while more may enter. The caller waits only
  // for those inside, so a thread that is asleep or has lost its core delays nobody.
  alignas(64) std::atomic<uint32_t> gate_ = 0;
  std::vector<std::thread> threads_;
  uint32_t started_at_fork_depth_ = 0;
};

}  // namespace tenon
