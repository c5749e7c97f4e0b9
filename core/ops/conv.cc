#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> ConvOps() { return {}; }

}  // namespace tenon
