// Runs a single node outside any plan, for constant folding.
#pragma once

#include <cstddef>
#include <vector>

#include "core/common/status.h"
#include "core/framework/provider.h"
#include "core/graph/graph.h"

namespace tenon {

// Gives one constant for each output of `node`, or null for an omitted one. Its inputs must be
// constants, its outputs typed as tensors, and `provider` must compute on the host. It fails if the
// inputs that it reads, its outputs or its scratch come to more than `max_bytes`.
absl::StatusOr<std::vector<ConstantPtr>> EvaluateConstantNode(const Provider& provider,
                                                              const Model& model, const Node& node,
                                                              size_t max_bytes);

}  // namespace tenon
