#include "core/optimizer/fusion.h"

#include <array>

#include "core/optimizer/no_ops.h"

namespace tenon {

void FuseIntegerProducts(Model& model) {
  Rewriter::Apply(model, std::array{RecognizeIntegerProduct});
}

void Fuse(Model& model) {
  AbsorbTransposedWeights(model);
  // Patterns come first, so that a MatMul finds one Gelu after it rather than the parts of one.
  Rewriter::Apply(model, std::array{RecognizeGelu, RecognizeLayerNorm});
  Rewriter::Apply(model, std::array{ExtendConv, ExtendIntegerProduct, ExtendLayerNorm, ExtendMatMul,
                                    ExtendQuantizedAdd});
}

bool FuseTransformers(Model& model) {
  const auto apply = [&](auto... rules) {
    Rewriter::Apply(model, std::array{rules...}, Rewriter::Types::kNarrowToo);
  };
  RemoveNoOps(model);
  apply(RecognizeGelu, RecognizeLayerNorm);

  const size_t values_before = model.values.size();
  apply(RecognizeRmsNorm, AbsorbCastsAroundNorm, AbsorbNormParameter, RecognizeGatedSilu,
        RecognizeRotary, RecognizePartialRotary);
  // The nodes that a rotary's guard watches have stopped reading the norm's elements only now.
  apply(AbsorbHeadNorm);
  PairRotaries(model);
  apply(RecognizeAttention, ExtendOnnxAttention);
  apply(AbsorbResidual);
  return model.values.size() > values_before;  // Each of those rules adds some.
}

}  // namespace tenon
