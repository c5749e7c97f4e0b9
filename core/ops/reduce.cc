#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> ReduceOps() { return {}; }

}  // namespace tenon
