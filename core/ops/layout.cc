#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> LayoutOps() { return {}; }

}  // namespace tenon
