// The attention operators of the domain com.microsoft.
#pragma once

#include <cstdint>
#include <optional>

#include "core/ops/attention.h"

namespace tenon {

// Its present is as long as its past or as total_sequence_length, whichever is more. Where each
// sequence's new keys go is data, in seqlens_k.
class GroupQueryAttentionOp : public AttentionOp {
 public:
  enum Input {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotalLength,
    kCos,
    kSin,
    kPositions,
    kBias,
    kSinks,
  };

  explicit GroupQueryAttentionOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::StatusOr<AttentionLayout> LayOut(Args inputs) const override;

  bool rotates() const { return rotates_; }
  bool interleaved() const { return interleaved_; }
  // Whether heads have a sink of zero if they are given none.
  bool smooth() const { return smooth_; }

 private:
  absl::Status CheckRotation(Args inputs, const AttentionSizes& sizes) const;

  int64_t heads_;
  int64_t kv_heads_;
  bool rotates_;
  bool interleaved_;
  bool smooth_;
};

// What MultiHeadAttention and Attention share. Their padding mask adds a finite value. If it has
// one axis, it holds each sequence's end and then perhaps each one's start, and is not in the
// layout.
class PaddedAttentionOp : public AttentionOp {
 public:
  static constexpr int kBias = 5;

  int padding_input() const { return padding_input_; }

 protected:
  PaddedAttentionOp(NodeReader& node, const OpTraits& traits, int padding_input);

  absl::Status AddMasks(Args inputs, AttentionLayout& layout) const;

  int64_t heads_;

 private:
  int padding_input_;
};

class MultiHeadAttentionOp : public PaddedAttentionOp {
 public:
  static constexpr int kProjectionBias = 3;  // For the queries, the keys and the values in turn.

  explicit MultiHeadAttentionOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::StatusOr<AttentionLayout> LayOut(Args inputs) const override;

 private:
  absl::Status FindOperands(Args inputs, AttentionLayout& layout) const;
};

// com.microsoft.Attention. The queries, keys and values of its layout lie in input * weights +
// bias, as dense floats. Its one past and present hold the keys and then the values.
class ProjectedAttentionOp : public PaddedAttentionOp {
 public:
  explicit ProjectedAttentionOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  absl::StatusOr<AttentionLayout> LayOut(Args inputs) const override;
  void LayOutResults(Args outputs, AttentionLayout& layout) const override;

 private:
  std::optional<Dims> widths_;  // Of the queries, the keys and the values. By default, equal.
};

}  // namespace tenon
