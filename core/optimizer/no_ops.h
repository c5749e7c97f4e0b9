#pragma once

#include "core/graph/graph.h"

namespace tenon {

// Removes what tracing leaves between the nodes of a pattern: a Cast to the type that a value has,
// a Concat of one value, and a Slice of everything. The model must be typed.
void RemoveNoOps(Model& model);

}  // namespace tenon
