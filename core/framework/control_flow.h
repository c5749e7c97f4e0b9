// The steps that run a subgraph in a child frame.
#pragma once

#include <span>

#include "core/framework/executor.h"

namespace tenon {

// An If whose branch was bound with its parent. The branch works in the step's scratch and writes
// straight to the step's outputs, so nothing is allocated.
absl::Status RunPlannedIf(ExecutionFrame& frame, StepIndex step, const RunControl& control);

// An If with a branch that cannot be sized in advance.
absl::Status RunDynamicIf(ExecutionFrame& frame, StepIndex step, const RunControl& control,
                          std::span<OrtValue> outputs);

absl::Status RunLoop(ExecutionFrame& frame, StepIndex step, const RunControl& control,
                     std::span<OrtValue> outputs);

}  // namespace tenon
