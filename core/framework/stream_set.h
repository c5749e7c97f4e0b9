#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/framework/execution_plan.h"
#include "core/framework/host_streams.h"

namespace tenon {

// One frame's streams, made when first needed, and what each region last queued on them.
class StreamSet {
 public:
  StreamSet(const SequentialExecutionPlan& plan, ThreadPool* pool, const DeviceProvider* device)
      : plan_(plan), pool_(pool), provider_(device), last_runs_(plan.region_count) {}

  HostStreams& host();
  absl::StatusOr<Streams*> device();

  // Whether a placed region has the binding and the addresses that it had at the last call.
  bool Repeats(const Region& region, int64_t binding_number, std::span<const Tensor> tensors);
  // Makes the next call of Repeats for this region say no.
  void Forget(const Region& region) { last_runs_[region.number].binding_number = -1; }

 private:
  struct LastRun {
    int64_t binding_number = -1;
    std::vector<const void*> addresses;
  };

  int StreamCount(bool on_device) const;

  const SequentialExecutionPlan& plan_;
  ThreadPool* pool_;
  const DeviceProvider* provider_;
  std::unique_ptr<HostStreams> host_;
  std::unique_ptr<Streams> device_;
  std::vector<LastRun> last_runs_;
};

}  // namespace tenon
