#include "core/optimizer/no_ops.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/common/shape.h"
#include "core/optimizer/liveness.h"

namespace tenon {
namespace {

// Whether input `i` is a constant list of one integer, in [least, most].
bool Lists(const Model& model, const Node& node, size_t i, int64_t least, int64_t most) {
  if (i >= node.inputs.size() || node.inputs[i] == kOmitted) return false;
  const ConstantPtr& list = model.values[node.inputs[i]].constant;
  if (!list || list->size() != 1) return false;
  const auto values = list->Values<int64_t>();
  return values.ok() && values->front() >= least && values->front() <= most;
}

bool IsNoOp(const Model& model, const Node& node) {
  if (node.op_type == "Cast") {
    return model.values[node.inputs[0]].type == model.values[node.outputs[0]].type;
  }
  if (node.op_type == "Concat") return node.inputs.size() == 1;
  return node.op_type == "Slice" && Lists(model, node, 1, 0, 0) &&
         Lists(model, node, 2, kMaxTensorBytes, INT64_MAX) &&
         (node.inputs.size() < 5 || Lists(model, node, 4, 1, 1));
}

void Bypass(const Model& model, Graph& graph, std::vector<ValueId>& stand_ins) {
  const auto substitute = [&](std::vector<ValueId>& ids) {
    for (ValueId& id : ids) {
      if (id != kOmitted) id = stand_ins[id];
    }
  };
  for (Node& node : graph.nodes) {
    substitute(node.inputs);
    for (Graph& subgraph : node.subgraphs) Bypass(model, subgraph, stand_ins);
    if (IsNoOp(model, node)) stand_ins[node.outputs[0]] = node.inputs[0];
  }
  substitute(graph.outputs);
}

}  // namespace

void RemoveNoOps(Model& model) {
  std::vector<ValueId> stand_ins(model.values.size());
  std::iota(stand_ins.begin(), stand_ins.end(), 0);
  Bypass(model, model.graph, stand_ins);
  RemoveDeadCode(model);
}

}  // namespace tenon
