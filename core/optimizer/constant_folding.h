#pragma once

#include "core/graph/graph.h"
#include "core/optimizer/optimizer.h"

namespace tenon {

// Turns the outputs of nodes that read only constants into constants, bypasses nodes that only pass
// a value on, and replaces an If whose condition is constant by its branch. The model must be
// typed.
//
// A node that fails stays, and so reports its failure if a request ever reaches it.
void FoldConstants(Model& model, const ConstantEvaluator& evaluate);

}  // namespace tenon
