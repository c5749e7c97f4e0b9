#include "core/framework/bind_time.h"

#include <algorithm>
#include <ranges>

namespace tenon {
namespace {

// Anything longer is data, however it was made.
constexpr int64_t kMostElements = 64;

// When a value can be known, latest first. A node is known no sooner than its latest input.
enum class Known { kAtRun, kOnDemand, kAlways };

bool IsSmallFeed(const ValueInfo& input) {
  const DataType type = input.type.element;
  if (type != DataType::kInt64 && type != DataType::kInt32 && type != DataType::kBool) return false;
  if (!input.type.is_tensor() || !input.shape || input.shape->size() > 1) return false;
  return input.shape->empty() || input.shape->front().size.value_or(INT64_MAX) <= kMostElements;
}

class Analysis {
 public:
  Analysis(const Model& model, absl::FunctionRef<const OpTraits*(const Node&)> traits_of)
      : traits_of_(traits_of),
        known_(model.values.size(), Known::kAtRun),
        demanded_(model.values.size()),
        bind_time_(model.values.size()) {
    for (size_t id = 0; id < model.values.size(); ++id) {
      const ConstantPtr& constant = model.values[id].constant;
      if (constant && constant->size() <= kMostElements) known_[id] = Known::kAlways;
    }
    for (size_t i = 0; i < model.inputs.size(); ++i) {
      if (IsSmallFeed(model.inputs[i])) known_[model.graph.inputs[i]] = Known::kOnDemand;
    }
    SpreadKnowledge(model.graph);
    SpreadDemand(model.graph);
  }

  std::vector<bool> bind_time() && { return std::move(bind_time_); }

 private:
  Known KnownOf(const Node& node) const {
    const OpTraits* traits = traits_of_(node);
    if (traits == nullptr || traits->random) return Known::kAtRun;
    Known known = traits->grows ? Known::kOnDemand : Known::kAlways;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kOmitted || traits->shape_inputs.contains(i)) continue;
      known = std::min(known, known_[node.inputs[i]]);
    }
    return known;
  }

  void SpreadKnowledge(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (node.op_type == "Loop") known_[node.subgraphs[0].inputs[0]] = Known::kOnDemand;
      for (const Graph& subgraph : node.subgraphs) SpreadKnowledge(subgraph);
      const Known known = KnownOf(node);
      for (const ValueId id : node.outputs) {
        if (id != kOmitted) known_[id] = known;
      }
    }
  }

  void SpreadDemand(const Graph& graph) {
    for (const Node& node : std::views::reverse(graph.nodes)) {
      for (const Graph& subgraph : node.subgraphs) SpreadDemand(subgraph);
      if (node.op_type == "If") demanded_[node.inputs[0]] = true;
      const OpTraits* traits = traits_of_(node);
      if (traits == nullptr) continue;

      const Known known = KnownOf(node);
      const bool wanted = std::ranges::any_of(
          node.outputs, [&](ValueId id) { return id != kOmitted && demanded_[id]; });
      const bool evaluated = known == Known::kAlways || (known == Known::kOnDemand && wanted);
      for (const ValueId id : node.outputs) {
        if (id != kOmitted) bind_time_[id] = evaluated;
      }
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == kOmitted || traits->shape_inputs.contains(i)) continue;
        if (evaluated || traits->value_inputs.contains(i)) demanded_[node.inputs[i]] = true;
      }
    }
  }

  absl::FunctionRef<const OpTraits*(const Node&)> traits_of_;
  std::vector<Known> known_;
  std::vector<bool> demanded_;
  std::vector<bool> bind_time_;
};

}  // namespace

std::vector<bool> FindBindTimeValues(const Model& model,
                                     absl::FunctionRef<const OpTraits*(const Node&)> traits_of) {
  return Analysis(model, traits_of).bind_time();
}

}  // namespace tenon
