#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> AttentionOps() { return {}; }

}  // namespace tenon
