#include "core/ops/registry.h"

namespace tenon {

std::span<const OpRow> ArithmeticOps() { return {}; }

}  // namespace tenon
