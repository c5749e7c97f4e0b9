#include "core/graph/graph.h"

#include <set>
#include <unordered_set>
#include <utility>

namespace tenon {

ValueId Model::AddValue(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

std::vector<ValueId> Captures(const Model& model, const Graph& graph) {
  std::unordered_set<ValueId> local(graph.inputs.begin(), graph.inputs.end());
  std::set<ValueId> captures;
  const auto read = [&](ValueId id) {
    if (!local.contains(id) && !model.values[id].constant) captures.insert(id);
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId id : Reads(model, node)) read(id);
    local.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const ValueId id : graph.outputs) read(id);
  return {captures.begin(), captures.end()};
}

std::vector<ValueId> Reads(const Model& model, const Node& node) {
  std::vector<ValueId> reads = node.inputs;
  std::erase(reads, kOmitted);
  for (const Graph& subgraph : node.subgraphs) {
    const std::vector<ValueId> captures = Captures(model, subgraph);
    reads.insert(reads.end(), captures.begin(), captures.end());
  }
  return reads;
}

std::string Describe(const Model& model, const Node& node) {
  if (node.name.empty() && !node.outputs.empty() && node.outputs[0] != kOmitted) {
    return absl::StrCat("the ", node.op_type, " node that makes \"",
                        model.values[node.outputs[0]].name, "\"");
  }
  return absl::StrCat("node \"", node.name, "\" (", node.op_type, ")");
}

}  // namespace tenon
