#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> RotaryOps() { return {}; }

}  // namespace tenon
