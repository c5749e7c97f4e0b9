#pragma once

#include "core/common/status.h"
#include "core/graph/graph.h"

namespace tenon {

// Puts each node of `graph` after those that make what it reads or captures, or names a node on a
// cycle. An order that is already right is kept. Subgraphs must be in order beforehand.
absl::Status SortNodes(const Model& model, Graph& graph);

}  // namespace tenon
