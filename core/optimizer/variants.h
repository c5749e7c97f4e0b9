#pragma once

#include "core/graph/graph.h"

namespace tenon {

// Gives `model` the other ways to compute its outputs that Variant lists. `unguarded` is the same
// model from before the fusions that assume something of shapes, or null if none was made. The new
// nodes share its constants.
void AddVariants(Model& model, const Model* unguarded);

// The model with just one way to compute its outputs, which serves every request: that without the
// fusions that can decline. Loading it makes those again.
Model WithoutVariants(Model model);

}  // namespace tenon
