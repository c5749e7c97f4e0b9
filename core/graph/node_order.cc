#include "core/graph/node_order.h"

#include <unordered_map>
#include <utility>
#include <vector>

namespace tenon {

absl::Status SortNodes(const Model& model, Graph& graph) {
  std::vector<Node>& nodes = graph.nodes;
  std::unordered_map<ValueId, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId id : nodes[i].outputs) producers[id] = i;
  }

  // Depth first, on a stack of its own because a chain may be longer than the thread's allows.
  enum class State { kNew, kOnPath, kPlaced };
  struct Visit {
    size_t node;
    std::vector<ValueId> unchecked;
  };
  std::vector<State> states(nodes.size(), State::kNew);
  std::vector<Visit> path;
  const auto enter = [&](size_t node) {
    if (states[node] != State::kNew) return;
    states[node] = State::kOnPath;
    path.push_back({node, Reads(model, nodes[node])});
  };

  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  for (size_t root = 0; root < nodes.size(); ++root) {
    for (enter(root); !path.empty();) {
      Visit& visit = path.back();
      if (visit.unchecked.empty()) {
        states[visit.node] = State::kPlaced;
        sorted.push_back(std::move(nodes[visit.node]));
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(visit.unchecked.back());
      visit.unchecked.pop_back();
      if (producer == producers.end()) continue;
      if (states[producer->second] == State::kOnPath) {
        return InvalidModel("the graph has a cycle: ", Describe(model, nodes[visit.node]),
                            " reads \"", model.values[producer->first].name,
                            "\", which depends on that node");
      }
      enter(producer->second);
    }
  }
  nodes = std::move(sorted);
  return absl::OkStatus();
}

}  // namespace tenon
