// Checks plans and patterns by reasoning of its own. It takes from a plan only what the executor
// acts on (the steps, their arguments, streams and events) and shares no code with the planners.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/framework/execution_plan.h"

namespace tenon {

// Every read follows its write, every value is where its step can reach it, nothing writes a feed
// or a weight, and nothing is used after its memory is gone. Subplans are checked too.
absl::Status VerifyPlan(const SequentialExecutionPlan& plan);

// Every buffer is aligned and inside its arena or fetch, and two overlap only if all uses of one
// are sure to precede the other, or if a step that allows it overwrites or joins its own input.
absl::Status VerifyPattern(const SequentialExecutionPlan& plan, const Segment& segment,
                           Location location, std::span<const Tensor> tensors,
                           std::span<const Placement> placements, size_t arena_bytes);

// For each value, the last step to be issued that touches its bytes; none if no step that runs
// does. The lower bound of an arena follows from these, and so owes nothing to the planners.
std::vector<StepIndex> LastTouches(const SequentialExecutionPlan& plan);

}  // namespace tenon
