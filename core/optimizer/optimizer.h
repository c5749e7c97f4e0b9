// Checks a model's operators and types, and rewrites its graphs into cheaper ones.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "core/common/status.h"
#include "core/graph/graph.h"
#include "core/ops/op_set.h"

namespace tenon {

// The most that a folded node may read or make. Past it, the node stays.
inline constexpr size_t kMaxFoldedBytes = size_t{16} << 20;
// The most that folding may read and make for one model.
inline constexpr size_t kMaxFoldedBytesPerModel = size_t{512} << 20;
// The most that one model's ConstantOfShape nodes may become. These take no memory here: they are
// filled when they are read.
inline constexpr size_t kMaxFilledBytesPerModel = size_t{2} << 30;

// Computes a node whose inputs are all constants, one result for each output and null for an
// omitted one, or fails if that takes more than `max_bytes`. See EvaluateConstantNode.
using ConstantEvaluator = std::function<absl::StatusOr<std::vector<ConstantPtr>>(
    const Model& model, const Node& node, size_t max_bytes)>;

struct OptimizerOptions {
  // Also removes Identity, Dropout outside training, untaken branches and dead code.
  bool fold_constants = true;
  bool fuse = true;
  // The fusions whose operators only the CPU has: attention, rotary and their kin.
  bool fuse_transformers = false;
  bool add_variants = false;
  ConstantEvaluator evaluate;  // Without one, only what needs no kernel is folded.
  OpSet ops;
};

// Whatever the options, it reports all unsupported operators in one message, checks every node's
// attributes, arity and types, and gives every value and every output of the model its type.
//
// Values keep their ids; those that are no longer used stay in Model::values, without a constant.
absl::Status Optimize(Model& model, const OptimizerOptions& options);

}  // namespace tenon
