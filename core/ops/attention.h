#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "core/ops/attention_layout.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// What the attention operators share. Their outputs are the result and the two presents.
class AttentionOp : public Op {
 public:
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const override;

  // Checks the inputs' shapes, and follows their strides.
  virtual absl::StatusOr<AttentionLayout> LayOut(Args inputs) const = 0;
  // Adds the outputs, once they have shapes.
  virtual void LayOutResults(Args outputs, AttentionLayout& layout) const;

  // Its scale is set.
  ScoreRule RuleFor(const AttentionSizes& sizes) const;

 protected:
  // The carries among `traits` say where the pasts are.
  AttentionOp(NodeReader& node, const OpTraits& traits);

  // For pasts at input `past_key` and the next.
  static std::array<Carry, 2> PairOfCarries(int past_key, HeadAxes axes = {}, int beams = -1);
  // A positive number of heads.
  static int64_t ReadHeads(NodeReader& node, std::string_view name);
  // Each of these inputs is omitted or of the type of the first, a floating-point one.
  static absl::Status ExpectSameFloats(std::span<const ValueType> inputs,
                                       std::initializer_list<int> positions);
  static absl::Status ExpectRank(Args inputs, std::initializer_list<int> positions, int rank);
  // Adds the pasts to a layout that has queries, keys and values, and measures it.
  absl::Status AddPasts(Args inputs, AttentionLayout& layout) const;

  ScoreRule rule_;
  HeadAxes kv_axes_;
  HeadAxes output_axes_;
};

// tenon.Attention: Q, K, V, bias?, keep?, past_key?, past_value?, beam_idx?.
//
// Q is [batch, head, position, element]; `kv_axes` and `output_axes` order the first three of those
// for the others. A present is Concat(Gather(past, beam_idx), new). Shapes that do not fit fail
// with FailedPrecondition, since the nodes that were fused may accept them.
class FusedAttentionOp : public AttentionOp {
 public:
  explicit FusedAttentionOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::StatusOr<AttentionLayout> LayOut(Args inputs) const override;

 private:
  absl::Status Fit(Args inputs, AttentionLayout& layout) const;
};

// ONNX's Attention.
class StandardAttentionOp : public AttentionOp {
 public:
  static constexpr int kLengths = 6;  // The input nonpad_kv_seqlen.
  static constexpr int kScores = 3;   // The output qk_matmul_output.

  // How far the scores have got when they are output.
  enum class Stage { kProduct, kCapped, kMasked, kWeights };

  explicit StandardAttentionOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  absl::StatusOr<AttentionLayout> LayOut(Args inputs) const override;

  // The leading keys that the mask covers. It hides the others.
  int64_t CoveredKeys(const AttentionLayout& layout) const;
  Stage stage() const { return stage_; }

 private:
  int64_t heads_ = 0;  // For 3-D inputs; zero if not given.
  int64_t kv_heads_ = 0;
  bool pads_mask_;
  Stage stage_;
};

class TensorScatterOp : public Op {
 public:
  explicit TensorScatterOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  // For a rank that InferShapes has accepted.
  int axis(int rank) const { return static_cast<int>(axis_ < 0 ? axis_ + rank : axis_); }
  bool circular() const { return circular_; }

 private:
  int64_t axis_;
  bool circular_;
};

}  // namespace tenon
