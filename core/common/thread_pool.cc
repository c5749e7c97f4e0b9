#include "core/common/thread_pool.h"

#include <pthread.h>

#include <chrono>
#include <exception>
#include <memory>

#include "core/common/log.h"
#include "core/common/processor.h"
#include "hwy/cache_control.h"

namespace tenon {
namespace {

constexpr uint32_t kOpen = 1U << 31;

// Long enough to bridge the single-threaded steps between two parallel ones.
constexpr std::chrono::microseconds kPollingTime(300);

// How many forks lie between the process that first made a pool and this one.
std::atomic<uint32_t> fork_depth = 0;

}  // namespace

ThreadPool::ThreadPool(const ThreadPoolOptions& options)
    : options_(options), shares_(options.threads) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
  Start();
}

ThreadPool::~ThreadPool() {
  ForgetParentsThreads();
  stopping_ = true;
  ++job_number_;
  job_number_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

// The caller does whatever tasks are left, so a thread that cannot start costs only speed.
void ThreadPool::Start() {
  started_at_fork_depth_ = fork_depth;
  try {
    for (int worker = 1; worker < size(); ++worker) {
      threads_.emplace_back(&ThreadPool::Serve, this, worker);
    }
  } catch (const std::exception& error) {
    Log(Severity::kWarning, "only ", threads_.size() + 1, " of ", size(),
        " threads could start: ", error.what());
  }
}

// A forked child has the handles but not the threads, and can neither join nor destroy them.
bool ThreadPool::ForgetParentsThreads() {
  if (started_at_fork_depth_ == fork_depth.load(std::memory_order_relaxed)) return false;
  for (std::thread& thread : threads_) std::construct_at(&thread);
  threads_.clear();
  gate_ = 0;
  return true;
}

void ThreadPool::For(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) {
  if (tasks <= 1 || size() == 1 || busy_.exchange(true, std::memory_order_acquire)) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  if (ForgetParentsThreads()) Start();
  for (int worker = 0; worker < size(); ++worker) {
    shares_[worker].next.store(tasks * worker / size(), std::memory_order_relaxed);
    shares_[worker].end = tasks * (worker + 1) / size();
  }
  body_ = &body;
  resting_.store(false, std::memory_order_relaxed);
  gate_ += kOpen;
  ++job_number_;
  job_number_.notify_all();

  Work(0);

  gate_ -= kOpen;
  for (int64_t polls = 0; gate_.load() != 0; ++polls) {
    if (polls < 4096) {
      hwy::Pause();
    } else {
      std::this_thread::yield();  // The straggler may need this core.
    }
  }
  busy_.store(false, std::memory_order_release);
}

void ThreadPool::Work(int worker) {
  for (int i = 0; i < size(); ++i) {
    Share& share = shares_[(worker + i) % size()];
    for (int64_t task = share.next++; task < share.end; task = share.next++) (*body_)(task, worker);
  }
}

void ThreadPool::Serve(int worker) {
  const FlushDenormals flush(options_.flush_denormals);
  if (!options_.affinities.empty()) PinThisThread(options_.affinities[worker - 1]);
  for (uint32_t seen = 0;;) {
    AwaitJobAfter(seen);
    seen = job_number_;
    if (stopping_) return;
    if ((gate_++ & kOpen) != 0) Work(worker);
    --gate_;
  }
}

void ThreadPool::AwaitJobAfter(uint32_t seen) {
  if (options_.spin) {
    const auto deadline = std::chrono::steady_clock::now() + kPollingTime;
    while (!resting_.load(std::memory_order_relaxed) &&
           std::chrono::steady_clock::now() < deadline) {
      if (job_number_.load() != seen) return;
      hwy::Pause();
    }
  }
  job_number_.wait(seen);
}

}  // namespace tenon
