#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> GuardOps() { return {}; }

}  // namespace tenon
