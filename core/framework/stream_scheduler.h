#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/framework/execution_plan.h"

namespace tenon {

// Which steps are sure to have finished before which others start, as a vector clock.
class StepOrder {
 public:
  struct Moment {
    int32_t region = 0;
    int32_t stream = 0;
    int32_t position = 0;  // In the region, from 1.
    // For each stream of the region, the position of its last step that is known to be done.
    std::array<int32_t, kMaxStreams> after{};
  };

  explicit StepOrder(size_t steps) : moments_(steps) {}

  Moment& operator[](StepIndex step) { return moments_[step]; }

  bool Precedes(StepIndex first, StepIndex second) const {
    const Moment& a = moments_[first];
    const Moment& b = moments_[second];
    return a.region != b.region ? a.region < b.region : a.position <= b.after[a.stream];
  }

 private:
  std::vector<Moment> moments_;
};

// Groups each segment's steps into as few regions as their data allows, spreads each region over
// streams, and adds the events that join them.
StepOrder ScheduleStreams(SequentialExecutionPlan& plan);

}  // namespace tenon
