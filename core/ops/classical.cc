#include "core/ops/classical.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "core/ops/registry.h"
#include "core/ops/steering.h"

namespace tenon {
namespace {

constexpr int64_t kMostIndex = INT32_MAX / 2;

template <typename... Lists>
absl::Status ExpectLength(std::string_view stem, size_t length, const Lists&... lists) {
  if (((lists.size() == length) && ...)) return absl::OkStatus();
  return InvalidModel("the attributes ", stem, "_* differ in length");
}

absl::StatusOr<int32_t> Index(std::string_view what, int64_t index, int64_t count) {
  if (index >= 0 && index < std::min(count, kMostIndex)) return static_cast<int32_t>(index);
  return InvalidModel(what, " ", index, " is out of range");
}

absl::StatusOr<TreesOp::Test> TestNamed(std::string_view name) {
  constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                         "BRANCH_EQ",  "BRANCH_NEQ", "",           "LEAF"};
  const auto* const found = std::ranges::find(kNames, name);
  if (found == std::end(kNames) || name.empty()) return InvalidModel("unknown mode \"", name, "\"");
  return static_cast<TreesOp::Test>(found - kNames);
}

}  // namespace

std::vector<double> ReadReals(NodeReader& node, std::string_view name) {
  if (node.Holds<std::vector<float>>(name)) {
    const std::vector<float> list = node.List<float>(name);
    return {list.begin(), list.end()};
  }
  auto constant = node.Find<ConstantPtr>(name);
  if (!constant) constant = node.Find<ConstantPtr>(absl::StrCat(name, "_as_tensor"));
  if (!constant) return {};
  if ((*constant)->type() == DataType::kString) {
    node.Fail(InvalidModel("attribute \"", name, "\" must hold numbers"));
    return {};
  }
  std::vector<std::byte> bytes((*constant)->byte_size());
  node.Fail((*constant)->Read(0, bytes));
  const Tensor tensor = Tensor::Dense((*constant)->type(), (*constant)->shape(), bytes.data());
  std::vector<double> reals(tensor.size());
  for (int64_t i = 0; i < std::ssize(reals); ++i) reals[i] = ReadNumber(tensor, i);
  return reals;
}

TreesOp::TreesOp(NodeReader& node) : targets_(node.Require<int64_t>("targets")) {
  node.Fail(node.Holds<std::vector<int64_t>>("tree_roots") ? ReadByIndex(node) : ReadByName(node));
  for (const Vote& vote : votes) node.Fail(Index("target", vote.target, targets_).status());
  if (node.status().ok()) node.Fail(CheckPaths());
  for (int32_t i = 0; i < std::ssize(forks); ++i) {
    if (forks[i].test == Test::kLeaf) std::ranges::fill(forks[i].next, i);
  }
}

absl::Status TreesOp::AddFork(Test test, int64_t feature, double threshold, bool nan_passes) {
  Fork& fork = forks.emplace_back(Fork{.threshold = threshold, .test = test});
  if (test == Test::kLeaf) return absl::OkStatus();
  fork.nan_passes = nan_passes;
  TENON_ASSIGN_OR_RETURN(fork.feature, Index("feature", feature, kMostIndex));
  features_ = std::max(features_, feature + 1);
  return absl::OkStatus();
}

// Leaves follow the other forks.
absl::Status TreesOp::ReadByIndex(NodeReader& node) {
  TENON_ASSIGN_OR_RETURN(const int32_t function,
                         Index("aggregate_function", node.Int("aggregate_function", 1), 4));
  aggregate = static_cast<Aggregate>(function);
  const std::vector<double> modes = ReadReals(node, "nodes_modes");
  const std::vector<double> splits = ReadReals(node, "nodes_splits");
  const std::vector<double> weights = ReadReals(node, "leaf_weights");
  const auto list = [&](std::string_view name) { return node.List<int64_t>(name); };
  const auto features = list("nodes_featureids");
  const auto targets = list("leaf_targetids");
  const std::array next = {list("nodes_falsenodeids"), list("nodes_truenodeids")};
  const std::array is_leaf = {list("nodes_falseleafs"), list("nodes_trueleafs")};
  auto nan_passes = list("nodes_missing_value_tracks_true");
  if (nan_passes.empty()) nan_passes.resize(modes.size());
  TENON_RETURN_IF_ERROR(ExpectLength("nodes", modes.size(), splits, features, next[0], next[1],
                                     is_leaf[0], is_leaf[1], nan_passes));
  TENON_RETURN_IF_ERROR(ExpectLength("leaf", weights.size(), targets));

  members = ReadReals(node, "membership_values");
  const auto count = static_cast<int32_t>(modes.size());
  int32_t member = 0;
  for (int32_t i = 0; i < count; ++i) {
    if (!(modes[i] >= 0 && modes[i] < static_cast<int>(Test::kLeaf))) {
      return InvalidModel("unknown mode ", modes[i]);
    }
    TENON_RETURN_IF_ERROR(AddFork(static_cast<Test>(static_cast<int>(modes[i])), features[i],
                                  splits[i], nan_passes[i] != 0));
    Fork& fork = forks.back();
    for (const int side : {0, 1}) {
      const bool leaf = is_leaf[side][i] != 0;
      TENON_ASSIGN_OR_RETURN(fork.next[side],
                             Index("node", next[side][i], leaf ? std::ssize(weights) : count));
      if (leaf) fork.next[side] += count;
    }
    if (fork.test != Test::kMember) continue;
    fork.begin = member;
    while (member < std::ssize(members) && !std::isnan(members[member])) ++member;
    fork.end = member;
    if (member < std::ssize(members)) ++member;
  }
  for (int32_t i = 0; i < std::ssize(weights); ++i) {
    forks.push_back({.begin = i, .end = i + 1});
    votes.push_back({targets[i], weights[i]});
  }
  for (const int64_t root : list("tree_roots")) {
    TENON_ASSIGN_OR_RETURN(roots.emplace_back(), Index("root", root, count));
  }
  return absl::OkStatus();
}

// A fork goes by its tree and a number within that. A tree's first is its root.
absl::Status TreesOp::ReadByName(NodeReader& node) {
  using enum Aggregate;
  aggregate =
      node.Choice<Aggregate>("aggregate_function", "SUM",
                             {{"SUM", kSum}, {"AVERAGE", kAverage}, {"MIN", kMin}, {"MAX", kMax}});
  const auto list = [&](std::string_view name) { return node.List<int64_t>(name); };
  const auto modes = node.List<std::string>("nodes_modes");
  const std::vector<double> thresholds = ReadReals(node, "nodes_values");
  const auto trees = list("nodes_treeids");
  const auto numbers = list("nodes_nodeids");
  const auto features = list("nodes_featureids");
  const std::array next = {list("nodes_falsenodeids"), list("nodes_truenodeids")};
  auto nan_passes = list("nodes_missing_value_tracks_true");
  if (nan_passes.empty()) nan_passes.resize(modes.size());
  TENON_RETURN_IF_ERROR(ExpectLength("nodes", modes.size(), thresholds, trees, numbers, features,
                                     next[0], next[1], nan_passes));

  std::map<int64_t, std::map<int64_t, int32_t>> places;
  for (int32_t i = 0; i < std::ssize(modes); ++i) {
    if (!places.contains(trees[i])) roots.push_back(i);
    places[trees[i]][numbers[i]] = i;
  }
  const auto find = [&](int64_t tree, int64_t number) -> absl::StatusOr<int32_t> {
    const auto found = places[tree].find(number);
    if (found != places[tree].end()) return found->second;
    return InvalidModel("tree ", tree, " has no node ", number);
  };
  for (size_t i = 0; i < modes.size(); ++i) {
    TENON_ASSIGN_OR_RETURN(const Test test, TestNamed(modes[i]));
    TENON_RETURN_IF_ERROR(AddFork(test, features[i], thresholds[i], nan_passes[i] != 0));
    for (int side = 0; side < 2 && test != Test::kLeaf; ++side) {
      TENON_ASSIGN_OR_RETURN(forks.back().next[side], find(trees[i], next[side][i]));
    }
  }

  const std::string stem = node.Holds<std::vector<int64_t>>("class_ids") ? "class" : "target";
  const auto leaf_trees = list(stem + "_treeids");
  auto leaves = list(stem + "_nodeids");
  TENON_RETURN_IF_ERROR(ExpectLength(stem, leaves.size(), leaf_trees));
  for (size_t i = 0; i < leaves.size(); ++i) {
    TENON_ASSIGN_OR_RETURN(leaves[i], find(leaf_trees[i], leaves[i]));
  }
  return ReadVotesByName(node, leaves);
}

absl::Status TreesOp::ReadVotesByName(NodeReader& node, std::span<const int64_t> leaves) {
  const std::string stem = node.Holds<std::vector<int64_t>>("class_ids") ? "class" : "target";
  const auto targets = node.List<int64_t>(stem + "_ids");
  const std::vector<double> weights = ReadReals(node, stem + "_weights");
  TENON_RETURN_IF_ERROR(ExpectLength(stem, leaves.size(), targets, weights));
  std::vector<size_t> order(leaves.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return leaves[i]; });
  const bool sums = aggregate == Aggregate::kSum || aggregate == Aggregate::kAverage;
  for (const size_t i : order) {
    if (sums && weights[i] == 0) continue;
    Fork& leaf = forks[leaves[i]];
    if (leaf.begin == leaf.end) leaf.begin = static_cast<int32_t>(votes.size());
    // A classifier of two classes may give one score, under either's number.
    votes.push_back({stem == "class" && targets_ == 1 ? 0 : targets[i], weights[i]});
    leaf.end = static_cast<int32_t>(votes.size());
  }
  return absl::OkStatus();
}

// Removes forks that nothing leads to, until only circles are left.
absl::Status TreesOp::CheckPaths() const {
  std::vector<int32_t> entries(forks.size());
  for (const Fork& fork : forks) {
    if (fork.test == Test::kLeaf) continue;
    for (const int32_t next : fork.next) ++entries[next];
  }
  std::vector<int32_t> removed;
  for (int32_t i = 0; i < std::ssize(forks); ++i) {
    if (entries[i] == 0) removed.push_back(i);
  }
  for (size_t i = 0; i < removed.size(); ++i) {
    if (forks[removed[i]].test == Test::kLeaf) continue;
    for (const int32_t next : forks[removed[i]].next) {
      if (--entries[next] == 0) removed.push_back(next);
    }
  }
  return removed.size() == forks.size() ? absl::OkStatus() : InvalidModel("a tree has a cycle");
}

absl::Status TreesOp::InferTypes(std::span<const ValueType> inputs,
                                 std::span<ValueType> outputs) const {
  outputs[0] = inputs[0];
  return ExpectTensorOf(inputs, 0, {DataType::kFloat32, DataType::kFloat64});
}

absl::Status TreesOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& shape = inputs[0].shape;
  if (shape.size() != 2 || shape[1] < features_) {
    return InvalidArgument("the trees need rows of ", features_, " features, not shape ", shape);
  }
  outputs[0] = {shape[0], targets_};
  return absl::OkStatus();
}

DuelsOp::DuelsOp(NodeReader& node)
    : coefficients(node.List<float>("coefficients")),
      offsets(node.List<float>("rho")),
      slopes(node.List<float>("prob_a")),
      intercepts(node.List<float>("prob_b")) {
  for (const int64_t count : node.List<int64_t>("vectors_per_class")) {
    const absl::StatusOr<int32_t> checked = Index("vectors_per_class", count, kMostIndex);
    node.Fail(checked.status());
    starts.push_back(starts.back() + checked.value_or(0));
  }
  const auto duels = static_cast<size_t>(classes() * (classes() - 1) / 2);
  if (classes() < 2 || offsets.size() != duels || slopes.size() != intercepts.size() ||
      (!slopes.empty() && slopes.size() != duels) ||
      CheckedMultiply(classes() - 1, starts.back()).value_or(-1) != std::ssize(coefficients)) {
    node.Fail(InvalidModel("coefficients, rho, prob_a or prob_b does not suit vectors_per_class"));
  }
}

absl::Status DuelsOp::InferTypes(std::span<const ValueType> inputs,
                                 std::span<ValueType> outputs) const {
  outputs[0] = {DataType::kInt64};
  outputs[1] = inputs[0];
  return ExpectTensorOf(inputs, 0, {DataType::kFloat32});
}

absl::Status DuelsOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& shape = inputs[0].shape;
  if (shape.size() != 2 || shape[1] != starts.back()) {
    return InvalidArgument("vectors_per_class adds up to ", starts.back(), ", which does not suit ",
                           shape);
  }
  outputs[0] = {shape[0]};
  outputs[1] = {shape[0], slopes.empty() ? std::ssize(offsets) : classes()};
  return absl::OkStatus();
}

std::span<const OpRow> ClassicalOps() {
  static constexpr OpRow kRows[] = {
      {"tenon.Duels", {1, 1}, {2, 2}, New<DuelsOp>},
      {"tenon.Trees", {1, 1}, {1, 1}, New<TreesOp>},
  };
  return kRows;
}

}  // namespace tenon
