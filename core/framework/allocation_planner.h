#pragma once

#include "core/framework/execution_plan.h"
#include "core/framework/stream_scheduler.h"

namespace tenon {

// Decides, for all shapes at once, how long each value's bytes are needed: its last use, whether
// it can lie in an arena, which inputs it may overwrite and which buffers it conflicts with.
void PlanAllocations(SequentialExecutionPlan& plan, const StepOrder& order);

}  // namespace tenon
