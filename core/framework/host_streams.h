#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>
#include <variant>
#include <vector>

#include "core/framework/streams.h"

namespace tenon {

// Streams on the CPU, for parallel mode. A region is queued whole and then drained by the pool's
// threads. None is tied to a stream, so any number of them, even one, makes progress.
class HostStreams final : public Streams {
 public:
  HostStreams(ThreadPool& pool, int streams, int events);

  // Called before each kernel. If it fails, the rest of the region is dropped.
  void set_checkpoint(std::function<absl::Status()> check) { checkpoint_ = std::move(check); }
  // Whose failure the last region reported, if a kernel's.
  const Kernel* failed_kernel() const { return failed_kernel_; }

  absl::Status RunRegion(int number, bool repeats,
                         absl::FunctionRef<absl::Status()> issue) override;
  absl::Status Launch(int stream, const Kernel& kernel, ComputeContext context) override;
  absl::Status Copy(int stream, void* to, const void* from, size_t bytes) override;
  absl::Status Record(int stream, int event) override;
  absl::Status Wait(int stream, int event) override;

 private:
  struct KernelTask {
    const Kernel* kernel;
    ComputeContext context;
  };
  struct CopyTask {
    void* to;
    const void* from;
    size_t bytes;
  };
  struct RecordTask {
    int event;
  };
  struct WaitTask {
    int event;
  };
  using Task = std::variant<KernelTask, CopyTask, RecordTask, WaitTask>;

  struct Queue {
    std::vector<Task> tasks;
    size_t next = 0;
    bool taken = false;
  };

  absl::Status Enqueue(int stream, const Task& task);
  bool CanAdvance(const Queue& queue) const;
  void Drain();
  void Advance(Queue& queue, std::unique_lock<std::mutex>& lock);

  ThreadPool& pool_;
  std::function<absl::Status()> checkpoint_ = [] { return absl::OkStatus(); };
  std::mutex mutex_;
  std::condition_variable progress_;
  std::vector<Queue> queues_;
  std::vector<bool> recorded_;
  size_t unfinished_ = 0;
  absl::Status status_;
  const Kernel* failed_kernel_ = nullptr;
};

}  // namespace tenon
