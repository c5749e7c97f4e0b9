#include "core/framework/host_streams.h"

#include <algorithm>
#include <cstring>

namespace tenon {

HostStreams::HostStreams(ThreadPool& pool, int streams, int events)
    : pool_(pool), queues_(streams), recorded_(events) {}

absl::Status HostStreams::RunRegion(int /*number*/, bool /*repeats*/,
                                    absl::FunctionRef<absl::Status()> issue) {
  for (Queue& queue : queues_) {
    queue.tasks.clear();
    queue.next = 0;
  }
  recorded_.assign(recorded_.size(), false);
  unfinished_ = 0;
  failed_kernel_ = nullptr;
  status_ = issue();
  pool_.For(std::ssize(queues_), [this](int64_t, int) { Drain(); });
  return status_;
}

absl::Status HostStreams::Launch(int stream, const Kernel& kernel, ComputeContext context) {
  return Enqueue(stream, KernelTask{&kernel, context});
}
absl::Status HostStreams::Copy(int stream, void* to, const void* from, size_t bytes) {
  return Enqueue(stream, CopyTask{to, from, bytes});
}
absl::Status HostStreams::Record(int stream, int event) {
  return Enqueue(stream, RecordTask{event});
}
absl::Status HostStreams::Wait(int stream, int event) { return Enqueue(stream, WaitTask{event}); }

absl::Status HostStreams::Enqueue(int stream, const Task& task) {
  queues_[stream].tasks.push_back(task);
  ++unfinished_;
  return absl::OkStatus();
}

bool HostStreams::CanAdvance(const Queue& queue) const {
  if (!status_.ok() || queue.next == queue.tasks.size()) return false;
  const auto* wait = std::get_if<WaitTask>(&queue.tasks[queue.next]);
  return wait == nullptr || recorded_[wait->event];
}

void HostStreams::Drain() {
  std::unique_lock lock(mutex_);
  while (unfinished_ > 0 && status_.ok()) {
    const auto queue =
        std::ranges::find_if(queues_, [this](const Queue& q) { return !q.taken && CanAdvance(q); });
    if (queue == queues_.end()) {
      progress_.wait(lock);
      continue;
    }
    queue->taken = true;
    while (CanAdvance(*queue)) Advance(*queue, lock);
    queue->taken = false;
    progress_.notify_all();
  }
}

void HostStreams::Advance(Queue& queue, std::unique_lock<std::mutex>& lock) {
  const Task& task = queue.tasks[queue.next++];
  if (const auto* launch = std::get_if<KernelTask>(&task)) {
    lock.unlock();
    absl::Status status = checkpoint_();
    if (status.ok()) status = launch->kernel->Compute(launch->context);
    lock.lock();
    if (status_.ok() && !status.ok()) failed_kernel_ = launch->kernel;
    status_.Update(status);
  } else if (const auto* copy = std::get_if<CopyTask>(&task)) {
    lock.unlock();
    std::memcpy(copy->to, copy->from, copy->bytes);
    lock.lock();
  } else if (const auto* record = std::get_if<RecordTask>(&task)) {
    recorded_[record->event] = true;
    progress_.notify_all();
  }
  --unfinished_;
}

}  // namespace tenon
