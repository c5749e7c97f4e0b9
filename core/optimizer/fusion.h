// Replaces groups of float nodes by single ones that give the same result, up to rounding, for
// every input that the group accepts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/graph/graph.h"
#include "core/optimizer/rewriter.h"

namespace tenon {

// Before folding, which would turn small weights into floats.
void FuseIntegerProducts(Model& model);

// The model must be typed. Dead code is removed as well.
void Fuse(Model& model);

// After Fuse. These fusions guess a meaning from the structure, and leave the shapes to be checked
// while binding: by the new operator's own rule or by a tenon.Guard, which fail with
// FailedPrecondition where the guess was wrong. Returns whether any was made.
bool FuseTransformers(Model& model);

// The rules, in the files fuse_FAMILY.cc. These look back from the last node of a pattern.
void RecognizeGelu(Rewriter& rewriter, Node& node);
void RecognizeIntegerProduct(Rewriter& rewriter, Node& node);
void RecognizeLayerNorm(Rewriter& rewriter, Node& node);

// These absorb what follows their operator.
void ExtendConv(Rewriter& rewriter, Node& node);
void ExtendIntegerProduct(Rewriter& rewriter, Node& node);
void ExtendLayerNorm(Rewriter& rewriter, Node& node);
void ExtendMatMul(Rewriter& rewriter, Node& node);
void ExtendQuantizedAdd(Rewriter& rewriter, Node& node);

// The rules of FuseTransformers, which emit new nodes. Each looks back from the node that it
// replaces.
void RecognizeRmsNorm(Rewriter& rewriter, Node& node);
void AbsorbCastsAroundNorm(Rewriter& rewriter, Node& node);
void AbsorbNormParameter(Rewriter& rewriter, Node& node);
void RecognizeGatedSilu(Rewriter& rewriter, Node& node);
void RecognizeRotary(Rewriter& rewriter, Node& node);
void RecognizePartialRotary(Rewriter& rewriter, Node& node);
void AbsorbHeadNorm(Rewriter& rewriter, Node& node);
void RecognizeAttention(Rewriter& rewriter, Node& node);
void ExtendOnnxAttention(Rewriter& rewriter, Node& node);
void AbsorbResidual(Rewriter& rewriter, Node& node);

// Makes one step of two tenon.Rotary nodes that differ only in their input and its norm's weights.
void PairRotaries(Model& model);

// The attribute that stands for the sole reader of `node`; empty if that is no activation.
std::string ActivationAfter(const Rewriter& rewriter, const Node& node);

// Whether it is a layer or RMS normalization over the last axis, with one output.
bool IsRowNorm(const Node* node);
// The length of such a node's parameters, if they are constant vectors of its input's type.
std::optional<int64_t> RowLengthOf(const Rewriter& rewriter, const Node& norm);

// Has MatMul read a constant matrix itself, where folding left its Transpose.
void AbsorbTransposedWeights(Model& model);

}  // namespace tenon
