#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> ActivationOps() { return {}; }

}  // namespace tenon
