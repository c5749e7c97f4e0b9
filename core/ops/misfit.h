#pragma once

#include "core/common/status.h"

namespace tenon {

// Shapes that a fused operator does not take, though the nodes that it stands for might. The
// session then runs those nodes instead.
template <typename... Parts>
[[gnu::cold]] absl::Status Misfit(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

}  // namespace tenon
