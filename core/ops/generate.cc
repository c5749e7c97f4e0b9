#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> GenerateOps() { return {}; }

}  // namespace tenon
