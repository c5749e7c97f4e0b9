// Operators that add up a few rows and normalize the sum. Their rows are in normalization.cc.
#pragma once

#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// SkipLayerNormalization, and SkipSimplifiedLayerNormalization, which divides by the root mean
// square and has no beta. Both normalize input + skip + bias along the last axis.
//
// Skip broadcasts to the input's other axes. Fusions make these nodes, so a shape that does not
// suit is a Misfit.
class SkipNormalizationOp : public Op {
 public:
  enum Input { kInput, kSkip, kGamma, kBeta };
  enum Output { kResult, kMean, kInverseDeviation, kSum };

  SkipNormalizationOp(NodeReader& node, bool centres);

  // Whether it subtracts the mean, and may have a beta.
  bool centres() const { return centres_; }
  int bias_input() const { return centres_ ? 4 : 3; }
  float epsilon() const { return epsilon_; }

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const override {
    return ByBlockIf(axis < output.size() - 1, BroadcastAlong(axis, inputs, output));
  }

 private:
  bool centres_;
  float epsilon_;
};

// EmbedLayerNormalization: normalizes the sum of each token's word, position and segment rows.
class EmbedNormalizationOp : public Op {
 public:
  enum Input {
    kWordIds,
    kSegmentIds,
    kWords,
    kPositions,
    kSegments,
    kGamma,
    kBeta,
    kMask,
    kPositionIds,  // [batch or 1, tokens]. By default they count from zero.
  };
  enum Output {
    kResult,
    kMaskIndex,  // The number of ones in each row of the mask; zero without a mask.
    kSum,
  };

  explicit EmbedNormalizationOp(NodeReader& node);

  float epsilon() const { return epsilon_; }

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

 private:
  float epsilon_;
};

}  // namespace tenon
