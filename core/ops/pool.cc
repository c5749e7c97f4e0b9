#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> PoolOps() { return {}; }

}  // namespace tenon
