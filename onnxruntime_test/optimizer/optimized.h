#pragma once

#include <string_view>

#include "core/framework/evaluate.h"
#include "core/optimizer/optimizer.h"
#include "core/providers/cpu/cpu_provider.h"
#include "onnxruntime_test/support/model_test.h"

namespace tenon::test {

inline absl::StatusOr<std::vector<ConstantPtr>> EvaluateOnCpu(const Model& model, const Node& node,
                                                              size_t max_bytes) {
  return EvaluateConstantNode(CpuProvider(), model, node, max_bytes);
}

inline const OptimizerOptions kTypesOnly = {.fold_constants = false, .fuse = false};
inline const OptimizerOptions kFolding = {.fuse = false, .evaluate = EvaluateOnCpu};
inline const OptimizerOptions kEverything = {.evaluate = EvaluateOnCpu};

inline absl::StatusOr<Model> Optimized(std::string_view text, const OptimizerOptions& options) {
  TENON_ASSIGN_OR_RETURN(Model model, ReadText(text));
  TENON_RETURN_IF_ERROR(Optimize(model, options));
  return model;
}

}  // namespace tenon::test
