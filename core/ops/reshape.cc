#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> ReshapeOps() { return {}; }

}  // namespace tenon
