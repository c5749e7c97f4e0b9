#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> IndexingOps() { return {}; }

}  // namespace tenon
