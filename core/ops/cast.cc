#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> CastOps() { return {}; }

}  // namespace tenon
