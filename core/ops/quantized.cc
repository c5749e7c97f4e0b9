#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> QuantizedOps() { return {}; }

}  // namespace tenon
