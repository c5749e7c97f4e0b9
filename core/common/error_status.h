// The statuses that carry more than a code and a message.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "tenon/error.h"

namespace tenon {

// For an Error from a caller's code: ThrowIfError turns the result back into it.
absl::Status StatusOf(const Error& error);

// What ThrowIfError turns into a MemoryLimitError.
absl::Status OverLimit(std::string_view message, const Shortfall& shortfall);

// Empty unless `status` came from OverLimit.
std::optional<Shortfall> ShortfallOf(const absl::Status& status);

}  // namespace tenon
