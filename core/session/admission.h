#pragma once

#include <chrono>
#include <optional>

#include "core/session/request.h"

namespace tenon {

// What a request that has been fed would claim. If that is over `room`, the frame first lets go of
// what earlier requests left in it.
absl::StatusOr<size_t> BytesToClaim(const Request& request, ExecutionFrame& frame, size_t room);

// Runs a request that has been fed, under its frame's budgets. It first claims all that binding can
// foresee, waiting its turn for up to `timeout`. If sizes that depend on data then outgrow the
// claim and find the room taken, it starts again when it can have all the room to itself.
absl::Status RunWithinLimits(Request& request, ExecutionFrame& frame, const RunControl& control,
                             std::optional<std::chrono::milliseconds> timeout);

}  // namespace tenon
