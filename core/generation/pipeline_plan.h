#pragma once

#include <cstdint>

#include "core/generation/pipeline.h"
#include "tenon/memory.h"

namespace tenon {

// Sequences that reach `length` slots, as a prompt in chunks or token by token.
struct Workload {
  int64_t batch = 1;
  int64_t length = 1;
  int64_t chunk = 1;
  int64_t max_length = 1;
};

// Each figure is the most that any stage of any pass makes it. It needs the pipeline's lock.
absl::StatusOr<MemoryPlan> PlanPipeline(Pipeline& pipeline, const Workload& workload,
                                        const NamedValues& extras);

}  // namespace tenon
