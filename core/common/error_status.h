#pragma once

#include "absl/status/status.h"
#include "tenon/error.h"

namespace tenon {

// For an Error from a caller's code: ThrowIfError turns the result back into it.
absl::Status StatusOf(const Error& error);

}  // namespace tenon
