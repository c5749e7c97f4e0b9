// Operators that pick among their input by its values. Where the number picked depends on those, an
// output has room for the most that there could be, padded with zeros, and the last output is
// [count].
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "core/ops/axis_split.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// tenon.Suppress: NonMaxSuppression, padded.
class SuppressOp final : public Op {
 public:
  enum Input { kBoxes, kScores, kMostPerClass, kOverlapThreshold, kScoreThreshold };

  explicit SuppressOp(NodeReader& node)
      : Op({.value_inputs = {kMostPerClass}}), has_centres(node.Flag("center_point_box", false)) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  static int64_t MostPerClass(Args inputs);

  const bool has_centres;
};

// tenon.Distinct: Unique's indices, inverse indices and counts along an axis, padded. NaNs are
// equal, and sort last.
class DistinctOp final : public Op {
 public:
  explicit DistinctOp(NodeReader& node)
      : sorted(node.Flag("sorted", true)), axis_(node.Require<int64_t>("axis")) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  absl::StatusOr<AxisSplit> Split(const Dims& shape) const;

  const bool sorted;

 private:
  int64_t axis_;
};

class ReverseSequenceOp final : public Op {
 public:
  explicit ReverseSequenceOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  const int64_t time_axis;  // 0 or 1, and the batch has the other.
};

// TfIdfVectorizer, on integers.
class NGramsOp final : public Op {
 public:
  // A node of the trie of the pool's n-grams. The first is the root.
  struct Prefix {
    std::map<int64_t, size_t> longer;
    int64_t column = -1;  // Where it is counted, if it is.
  };

  explicit NGramsOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  const std::vector<Prefix>& trie() const { return trie_; }
  float Weigh(int64_t column, float count) const;

  const int64_t most_skipped;

 private:
  enum class Mode { kTf, kIdf, kTfIdf };

  Mode mode_;
  std::vector<float> weights_;
  std::vector<Prefix> trie_ = {{}};
  int64_t columns_ = 0;
};

}  // namespace tenon
