// Replaces groups of float nodes by single ones that give the same result, up to rounding, for
// every input that the group accepts.
#pragma once

#include "core/graph/graph.h"
#include "core/optimizer/rewriter.h"

namespace tenon {

// The version of the domain "tenon".
inline constexpr int kTenonOpset = 1;

// The model must be typed. Dead code is removed as well.
void Fuse(Model& model);

// After Fuse. A fusion that holds only for some shapes reads its input through a tenon.Guard, whose
// shape rule fails with FailedPrecondition for all others.
void FuseTransformers(Model& model);

// The rules, in the files fuse_FAMILY.cc. These two look back from the last node of a pattern.
void RecognizeGelu(Rewriter& rewriter, Node& node);
void RecognizeLayerNorm(Rewriter& rewriter, Node& node);

// These absorb what follows their operator.
void ExtendConv(Rewriter& rewriter, Node& node);
void ExtendLayerNorm(Rewriter& rewriter, Node& node);
void ExtendMatMul(Rewriter& rewriter, Node& node);

// Has MatMul read a constant matrix itself, where folding left its Transpose.
void AbsorbTransposedWeights(Model& model);

}  // namespace tenon
