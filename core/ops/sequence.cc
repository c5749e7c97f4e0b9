#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> SequenceOps() { return {}; }

}  // namespace tenon
