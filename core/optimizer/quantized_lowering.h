#pragma once

#include "core/common/status.h"
#include "core/graph/graph.h"

namespace tenon {

// Turns each GatherBlockQuantized on int4 or uint4 constants into the same operator on uint8, which
// takes no more memory unless the table's rows are of odd length.
absl::Status LowerFourBitConstants(Model& model);

}  // namespace tenon
