#pragma once

#include "core/graph/graph.h"

namespace tenon {

// Gives `model` the other ways to compute its outputs that Variant lists. `unguarded` is the same
// model from before the fusions that assume something of shapes. The new nodes share its constants.
void AddVariants(Model& model, const Model& unguarded);

// The model as it was without them.
Model WithoutVariants(Model model);

}  // namespace tenon
