#pragma once

#include "core/common/status.h"
#include "core/graph/graph.h"
#include "core/ops/op_set.h"

namespace tenon {

// Names, in one failure, every operator in the model that `ops` lacks.
absl::Status CheckOperators(const Model& model, const OpSet& ops);

// Checks every node's arity, attributes and input types, and types its outputs and the model's.
//
// Afterwards an If has two branches without inputs, each with as many outputs as the node, of the
// same types. A Loop has the inputs (count, condition, N carried) and the outputs (N carried,
// K scans), and its body the inputs (iteration, condition, N carried) and the outputs (condition,
// N carried, K scans). Of all these, only a Loop's count and condition may be omitted. A carried
// value keeps its type, except that it may be optional in some places and not in others; the Loop's
// output has the type of the body's. Scans are tensors.
absl::Status InferTypes(Model& model, const OpSet& ops);

}  // namespace tenon
