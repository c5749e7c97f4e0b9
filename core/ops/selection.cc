#include "core/ops/selection.h"

#include <algorithm>

#include "core/ops/registry.h"
#include "core/ops/steering.h"

namespace tenon {

absl::Status SuppressOp::InferTypes(std::span<const ValueType> inputs,
                                    std::span<ValueType> outputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    TENON_RETURN_IF_ERROR(i == kMostPerClass ? ExpectIntegers(inputs, i)
                                             : ExpectTensorOf(inputs, i, {DataType::kFloat32}));
  }
  std::ranges::fill(outputs, ValueType{DataType::kInt64});
  return absl::OkStatus();
}

int64_t SuppressOp::MostPerClass(Args inputs) {
  return inputs.has(kMostPerClass)
             ? std::clamp<int64_t>(IntList(inputs[kMostPerClass])[0], 0, inputs[kBoxes].shape[1])
             : 0;
}

absl::Status SuppressOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& scores = inputs[kScores].shape;
  if (scores.size() != 3 || inputs[kBoxes].shape != Dims{scores[0], scores[2], 4}) {
    return InvalidArgument("boxes ", inputs[kBoxes].shape, " do not suit scores ", scores);
  }
  TENON_RETURN_IF_ERROR(ExpectScalar(inputs, kMostPerClass, "max_output_boxes_per_class"));
  TENON_RETURN_IF_ERROR(ExpectScalar(inputs, kOverlapThreshold, "iou_threshold"));
  TENON_RETURN_IF_ERROR(ExpectScalar(inputs, kScoreThreshold, "score_threshold"));
  outputs[0] = {scores[0] * scores[1] * MostPerClass(inputs), 3};
  outputs[1] = {1};
  return absl::OkStatus();
}

absl::Status DistinctOp::InferTypes(std::span<const ValueType> inputs,
                                    std::span<ValueType> outputs) const {
  std::ranges::fill(outputs, ValueType{DataType::kInt64});
  return ExpectTypeClass(inputs, 0, TypeClass::kComparable);
}

absl::StatusOr<AxisSplit> DistinctOp::Split(const Dims& shape) const {
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, shape.size()));
  return AxisSplit::Of(shape, axis, axis + 1);
}

absl::Status DistinctOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const AxisSplit split, Split(inputs[0].shape));
  std::ranges::fill(outputs, Dims{split.length});
  outputs.back() = {1};
  return absl::OkStatus();
}

ReverseSequenceOp::ReverseSequenceOp(NodeReader& node) : time_axis(node.Int("time_axis", 0)) {
  if ((time_axis != 0 && time_axis != 1) || node.Int("batch_axis", 1) != 1 - time_axis) {
    node.Fail(InvalidModel("time_axis and batch_axis must be 0 and 1, or 1 and 0"));
  }
}

absl::Status ReverseSequenceOp::InferTypes(std::span<const ValueType> inputs,
                                           std::span<ValueType> outputs) const {
  return InferSteeredTypes(inputs, outputs);
}

absl::Status ReverseSequenceOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  if (inputs[0].rank() >= 2 && inputs[1].shape == Dims{outputs[0][1 - time_axis]})
    return absl::OkStatus();
  return InvalidArgument("sequence_lens ", inputs[1].shape, " does not suit an input of shape ",
                         outputs[0]);
}

NGramsOp::NGramsOp(NodeReader& node)
    : most_skipped(node.Require<int64_t>("max_skip_count")),
      mode_(node.Choice<Mode>("mode", "",
                              {{"TF", Mode::kTf}, {"IDF", Mode::kIdf}, {"TFIDF", Mode::kTfIdf}})),
      weights_(node.List<float>("weights")) {
  using List = std::vector<int64_t>;
  const auto shortest = node.Require<int64_t>("min_gram_length");
  const auto longest = node.Require<int64_t>("max_gram_length");
  const auto pool = node.Require<List>("pool_int64s");
  const auto columns = node.Require<List>("ngram_indexes");
  auto starts = node.Require<List>("ngram_counts");
  starts.push_back(std::ssize(pool));
  const auto is_column = [](int64_t column) { return column >= 0 && column < INT32_MAX; };
  if (starts[0] < 0 || !std::ranges::is_sorted(starts) ||
      !std::ranges::all_of(columns, is_column)) {
    node.Fail(InvalidModel("ngram_counts or ngram_indexes does not suit the pool"));
    return;
  }
  for (const int64_t column : columns) columns_ = std::max(columns_, column + 1);
  auto column = columns.begin();
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    for (int64_t at = starts[n - 1]; at + n <= starts[n] && column != columns.end();
         at += n, ++column) {
      if (n < shortest || n > longest) continue;
      size_t prefix = 0;
      for (const int64_t token : std::span(pool).subspan(at, n)) {
        prefix = trie_[prefix].longer.emplace(token, trie_.size()).first->second;
        trie_.resize(std::max(trie_.size(), prefix + 1));
      }
      trie_[prefix].column = *column;
    }
  }
}

float NGramsOp::Weigh(int64_t column, float count) const {
  if (mode_ == Mode::kTf) return count;
  return (column < std::ssize(weights_) ? weights_[column] : 1) *
         (mode_ == Mode::kIdf ? std::min(count, 1.0F) : count);
}

absl::Status NGramsOp::InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const {
  outputs[0] = {DataType::kFloat32};
  return ExpectIntegers(inputs, 0);
}

absl::Status NGramsOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  if (inputs[0].rank() != 1 && inputs[0].rank() != 2)
    return InvalidArgument("shape ", outputs[0], " must have one axis or two");
  outputs[0].back() = columns_;
  return absl::OkStatus();
}

std::span<const OpRow> SelectionOps() {
  static constexpr OpRow kRows[] = {
      {"ReverseSequence", {2, 2}, {1, 1}, New<ReverseSequenceOp>},
      {"TfIdfVectorizer", {1, 1}, {1, 1}, New<NGramsOp>},
      {"tenon.Distinct", {1, 1}, {4, 4}, New<DistinctOp>},
      {"tenon.Suppress", {2, 5}, {2, 2}, New<SuppressOp>},
  };
  return kRows;
}

}  // namespace tenon
