#include "core/graph/graph.h"

#include <set>
#include <unordered_set>
#include <utility>

namespace tenon {

ConstantPtr AsConstant(const Attribute& attribute) {
  const auto of = []<typename T>(const Dims& shape, const std::vector<T>& elements) {
    if constexpr (std::is_same_v<T, std::string>) {
      return ConstantOfStrings(shape, elements);
    } else {
      return Constant::Of(shape, elements);
    }
  };
  return std::visit(
      [&]<typename T>(const T& value) -> ConstantPtr {
        if constexpr (std::is_same_v<T, ConstantPtr>) {
          return value;
        } else if constexpr (std::is_same_v<T, ValueType>) {
          return nullptr;
        } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
          return of({}, std::vector{value});
        } else {
          return of({std::ssize(value)}, value);
        }
      },
      attribute);
}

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
