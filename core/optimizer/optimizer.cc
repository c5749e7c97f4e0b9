#include "core/optimizer/optimizer.h"

#include <optional>

#include "core/optimizer/constant_folding.h"
#include "core/optimizer/fusion.h"
#include "core/optimizer/liveness.h"
#include "core/optimizer/type_inference.h"
#include "core/optimizer/variants.h"

namespace tenon {

absl::Status Optimize(Model& model, const OptimizerOptions& options) {
  TENON_RETURN_IF_ERROR(CheckOperators(model, options.ops));
  TENON_RETURN_IF_ERROR(InferTypes(model, options.ops));
  if (options.fuse) FuseIntegerProducts(model);
  if (options.fold_constants) {
    RemoveDeadCode(model);
    FoldConstants(model, options.evaluate);
    RemoveDeadCode(model);
  }
  if (options.fuse) Fuse(model);
  std::optional<Model> unguarded;
  if (options.fuse_transformers) {
    unguarded = model;
    if (!FuseTransformers(model)) unguarded.reset();
  }
  if (options.add_variants) AddVariants(model, unguarded ? &*unguarded : nullptr);
  return absl::OkStatus();
}

}  // namespace tenon
