#include "core/optimizer/liveness.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace tenon {
namespace {

void Count(const std::vector<ValueId>& ids, std::vector<int64_t>& reads) {
  for (const ValueId id : ids) {
    if (id != kOmitted) ++reads[id];
  }
}

void CountGraph(const Graph& graph, std::vector<int64_t>& reads) {
  Count(graph.outputs, reads);
  for (const Node& node : graph.nodes) {
    Count(node.inputs, reads);
    for (const Graph& subgraph : node.subgraphs) CountGraph(subgraph, reads);
  }
}

void CountElementsOfGraph(const Graph& graph, std::vector<int64_t>& reads) {
  Count(graph.outputs, reads);
  const auto is_read = [&](ValueId id) { return id != kOmitted && reads[id] > 0; };
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (node.op_type == "Shape" || node.op_type == "Size") continue;
    if (node.subgraphs.empty() && std::ranges::none_of(node.outputs, is_read)) continue;
    if (node.op_type == "tenon.Guard") {
      ++reads[node.inputs[0]];
    } else {
      Count(node.inputs, reads);
    }
    for (const Graph& subgraph : node.subgraphs) CountElementsOfGraph(subgraph, reads);
  }
}

// Goes backwards, so that a value's living readers have all been counted when its maker is met.
void Sweep(Graph& graph, std::vector<int64_t>& reads) {
  Count(graph.outputs, reads);
  const auto is_read = [&](ValueId id) { return id != kOmitted && reads[id] > 0; };
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::none_of(node.outputs, is_read)) {
      node.outputs.clear();
      continue;
    }
    Count(node.inputs, reads);
    for (Graph& subgraph : node.subgraphs) Sweep(subgraph, reads);
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
}

}  // namespace

std::vector<int64_t> CountReads(const Model& model) {
  std::vector<int64_t> reads(model.values.size());
  CountGraph(model.graph, reads);
  return reads;
}

std::vector<int64_t> CountElementReads(const Model& model) {
  std::vector<int64_t> reads(model.values.size());
  CountElementsOfGraph(model.graph, reads);
  return reads;
}

void RemoveDeadCode(Model& model) {
  std::vector<int64_t> reads(model.values.size());
  Sweep(model.graph, reads);
  for (size_t id = 0; id < reads.size(); ++id) {
    if (reads[id] == 0) model.values[id].constant = nullptr;
  }
}

}  // namespace tenon
