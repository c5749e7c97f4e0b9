#include "core/optimizer/fusion.h"

#include <array>

namespace tenon {

void Fuse(Model& model) {
  AbsorbTransposedWeights(model);
  // Patterns come first, so that a MatMul finds one Gelu after it rather than the parts of one.
  Rewriter::Apply(model, std::array{RecognizeGelu, RecognizeLayerNorm});
  Rewriter::Apply(model, std::array{ExtendConv, ExtendLayerNorm, ExtendMatMul});
}

void FuseTransformers(Model& /*model*/) {}

}  // namespace tenon
