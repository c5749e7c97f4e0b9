#include "core/common/thread_pool.h"

#include <pthread.h>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <system_error>

#include "core/common/processor.h"
#include "hwy/cache_control.h"

namespace tenon {
namespace {

constexpr uint32_t kOpen = 1U << 31;

// Long enough to bridge the single-threaded steps between two parallel ones.
constexpr std::chrono::microseconds kPollingTime(300);

// What each living pool must do in the child of a fork, where its threads no longer exist.
struct ForkHandlers {
  std::mutex mutex;
  std::map<const ThreadPool*, std::function<void()>> of_pool;

  static ForkHandlers& Get() {
    static auto* const handlers = [] {
      pthread_atfork([] { Get().mutex.lock(); }, [] { Get().mutex.unlock(); },
                     [] {
                       for (const auto& [pool, handler] : Get().of_pool) handler();
                       Get().mutex.unlock();
                     });
      return new ForkHandlers;
    }();
    return *handlers;
  }
};

}  // namespace

ThreadPool::ThreadPool(const ThreadPoolOptions& options)
    : options_(options), shares_(options.threads) {
  try {
    for (int worker = 1; worker < size(); ++worker) {
      threads_.emplace_back(&ThreadPool::Serve, this, worker);
    }
    const std::lock_guard lock(ForkHandlers::Get().mutex);
    ForkHandlers::Get().of_pool[this] = [this] {
      // Such a handle can be neither joined nor destroyed, only forgotten.
      for (std::thread& thread : threads_) std::construct_at(&thread);
      threads_.clear();
      gate_ = 0;
      busy_ = false;
    };
  } catch (...) {
    Stop();
    throw;
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(ForkHandlers::Get().mutex);
    ForkHandlers::Get().of_pool.erase(this);
  }
  Stop();
}

void ThreadPool::Stop() {
  stopping_ = true;
  ++job_number_;
  job_number_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::For(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) {
  if (tasks <= 1 || size() == 1 || busy_.exchange(true, std::memory_order_acquire)) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  if (threads_.empty()) {
    try {
      for (int worker = 1; worker < size(); ++worker) {
        threads_.emplace_back(&ThreadPool::Serve, this, worker);
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    }
  }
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
