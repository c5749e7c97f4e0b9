#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/framework/execution_plan.h"
#include "core/framework/host_streams.h"

namespace tenon {

class ExecutionFrame;

// Some steps of a region that are issued together.
struct RegionPart {
  std::span<const StepIndex> steps;
  bool repeats = false;  // As Streams has it.

  int number() const { return steps.front(); }
};

// One frame's streams, made when first needed, and what each step last queued on them.
class StreamSet {
 public:
  StreamSet(const SequentialExecutionPlan& plan, ThreadPool* pool, const DeviceProvider* device)
      : plan_(plan), pool_(pool), provider_(device) {}

  HostStreams& host();
  absl::StatusOr<Streams*> device();

  // Cuts a placed region of the device so that steps which are as they were at the last call lie
  // apart from those which are not. So a decoded token issues only what depends on its length.
  std::span<const RegionPart> Cut(const Region& region, const ExecutionFrame& frame);
  // Makes the next Cut find that no part which begins at one of these repeats.
  void Forget(std::span<const StepIndex> steps);

 private:
  struct LastRun {
    int64_t binding = -1;
    std::vector<const void*> addresses;
    size_t part_size = 0;  // Of the part that it began, if any.
  };

  int StreamCount(bool on_device) const;
  // Also notes how the step is now.
  bool Unchanged(StepIndex index, const ExecutionFrame& frame);

  const SequentialExecutionPlan& plan_;
  ThreadPool* pool_;
  const DeviceProvider* provider_;
  std::unique_ptr<HostStreams> host_;
  std::unique_ptr<Streams> device_;
  std::vector<LastRun> last_runs_;  // By step, once there are device streams.
  std::vector<RegionPart> parts_;
};

}  // namespace tenon
