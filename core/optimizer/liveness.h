#pragma once

#include <cstdint>
#include <vector>

#include "core/graph/graph.h"

namespace tenon {

// For each value, how often it is listed as a node's input or a graph's output, at any depth.
std::vector<int64_t> CountReads(const Model& model);

// The same, without the reads that need only its shape, as those of Shape and of every node whose
// own results are read only so.
std::vector<int64_t> CountElementReads(const Model& model);

// Removes the nodes that no output depends on, at any depth, and frees the constants likewise.
void RemoveDeadCode(Model& model);

}  // namespace tenon
