#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "core/graph/graph.h"
#include "core/ops/op.h"

namespace tenon {

// Finds the nodes that are evaluated while binding and are absent from the run:
//
// - arithmetic on shapes and small constants;
// - whatever a shape rule or an If needs the value of, if it follows from shapes, small constants
//   and small integer feeds alone.
//
// Returns a flag for each value, set on their outputs. `traits_of` gives null for a node that
// cannot be evaluated: control flow, and anything on sequences or optionals.
std::vector<bool> FindBindTimeValues(const Model& model,
                                     absl::FunctionRef<const OpTraits*(const Node&)> traits_of);

}  // namespace tenon
