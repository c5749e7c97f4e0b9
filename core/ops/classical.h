// The cores of ai.onnx.ml's models. The rest of them is lowered.
#pragma once

#include <cstdint>
#include <vector>

#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// tenon.Trees: [rows, features] to [rows, targets], in float or double. It takes the attributes of
// TreeEnsemble or of the two operators before it, and `targets`.
class TreesOp final : public Op {
 public:
  // As TreeEnsemble numbers them.
  enum class Test : uint8_t { kLeq, kLt, kGte, kGt, kEq, kNeq, kMember, kLeaf };
  enum class Aggregate { kAverage, kSum, kMin, kMax };

  struct Fork {
    double threshold = 0;
    int32_t feature = 0;
    Test test = Test::kLeaf;
    bool nan_passes = false;
    int32_t next[2] = {};  // If the test fails, and if it passes.
    // A leaf's votes, or the members of a set.
    int32_t begin = 0;
    int32_t end = 0;
  };
  struct Vote {
    int64_t target;
    double weight;
  };

  explicit TreesOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& /*output*/) const override {
    return ByBlockIf(axis == 0, {0});
  }

  // Every index in these is in range, and every path ends at a leaf.
  std::vector<Fork> forks;
  std::vector<int32_t> roots;
  std::vector<Vote> votes;
  std::vector<double> members;
  Aggregate aggregate = Aggregate::kSum;

 private:
  absl::Status ReadByIndex(NodeReader& node);
  absl::Status ReadByName(NodeReader& node);
  absl::Status ReadVotesByName(NodeReader& node, std::span<const int64_t> leaves);
  absl::Status AddFork(Test test, int64_t feature, double threshold, bool nan_passes);
  absl::Status CheckPaths() const;

  int64_t targets_;
  int64_t features_ = 0;
};

// tenon.Duels: a support vector classifier's contests between each two classes. From the kernel's
// values [rows, vectors] to the winner [rows], and either each contest's margin or, with prob_a,
// each class's probability.
class DuelsOp final : public Op {
 public:
  explicit DuelsOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  int64_t classes() const { return std::ssize(starts) - 1; }

  std::vector<int64_t> starts = {0};      // Of each class's vectors, and their end.
  const std::vector<float> coefficients;  // [classes - 1, vectors]
  // For each contest. The last two may be empty.
  const std::vector<float> offsets;
  const std::vector<float> slopes;
  const std::vector<float> intercepts;
};

// The numbers in the attribute NAME, a list or a tensor, or else in NAME_as_tensor.
std::vector<double> ReadReals(NodeReader& node, std::string_view name);

}  // namespace tenon
