#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> MatmulOps() { return {}; }

}  // namespace tenon
