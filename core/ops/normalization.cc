#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> NormalizationOps() { return {}; }

}  // namespace tenon
