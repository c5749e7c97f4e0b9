#include "core/optimizer/type_inference.h"

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/optimizer/quantized_lowering.h"

namespace tenon {
namespace {

using Types = std::vector<ValueType>;

void CollectUnsupported(const Graph& graph, const OpSet& ops, std::set<std::string>& found) {
  for (const Node& node : graph.nodes) {
    if (!ops.Has(node.op_type)) {
      found.insert(absl::StrCat(node.op_type, " (opset ", node.opset, ")"));
    }
    for (const Graph& subgraph : node.subgraphs) CollectUnsupported(subgraph, ops, found);
  }
}

Types TypesOf(const Model& model, const std::vector<ValueId>& ids) {
  Types types;
  types.reserve(ids.size());
  for (const ValueId id : ids)
    types.push_back(id == kOmitted ? ValueType() : model.values[id].type);
  return types;
}

absl::Status InferGraph(Model& model, const OpSet& ops, Graph& graph);

absl::StatusOr<Types> InferIf(Model& model, const OpSet& ops, Node& node) {
  if (node.subgraphs.size() != 2) return InvalidModel("must have two branches");
  if (node.inputs.size() != 1 || node.inputs[0] == kOmitted) {
    return InvalidModel("must have one input, the condition");
  }
  TENON_RETURN_IF_ERROR(ExpectTensorOf(TypesOf(model, node.inputs), 0, {DataType::kBool}));
  for (Graph& branch : node.subgraphs) {
    if (!branch.inputs.empty()) return InvalidModel("a branch must have no inputs");
    if (branch.outputs.size() != node.outputs.size()) {
      return InvalidModel("has ", node.outputs.size(), " outputs, but a branch has ",
                          branch.outputs.size());
    }
    TENON_RETURN_IF_ERROR(InferGraph(model, ops, branch));
  }
  Types types = TypesOf(model, node.subgraphs[0].outputs);
  const Types others = TypesOf(model, node.subgraphs[1].outputs);
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i] != others[i]) {
      return InvalidModel("output ", i, " is ", types[i], " in one branch and ", others[i],
                          " in the other");
    }
  }
  return types;
}

// Whether a loop can carry one into the other.
bool Carries(const ValueType& a, const ValueType& b) {
  return a.element == b.element && a.sequence == b.sequence;
}

absl::Status TypeBodyInputs(Model& model, const Node& loop, const Graph& body) {
  Types passed = TypesOf(model, loop.inputs);
  TENON_RETURN_IF_ERROR(ExpectTensorOf(passed, 0, {DataType::kInt64}));
  TENON_RETURN_IF_ERROR(ExpectTensorOf(passed, 1, {DataType::kBool}));
  passed[0] = {DataType::kInt64};
  passed[1] = {DataType::kBool};
  for (size_t i = 0; i < passed.size(); ++i) {
    if (passed[i] == ValueType()) return InvalidModel("input ", i, " is missing");
    ValueType& declared = model.values[body.inputs[i]].type;
    if (declared == ValueType()) declared = passed[i];
    if (i < 2 ? declared != passed[i] : !Carries(declared, passed[i])) {
      return InvalidModel("the body declares input ", i, " as ", declared, " but gets ", passed[i]);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Types> InferLoop(Model& model, const OpSet& ops, Node& node) {
  if (node.subgraphs.size() != 1) return InvalidModel("must have one body");
  Graph& body = node.subgraphs[0];
  node.inputs.resize(std::max<size_t>(node.inputs.size(), 2), kOmitted);
  const size_t carried = node.inputs.size() - 2;
  if (body.inputs.size() != node.inputs.size()) {
    return InvalidModel("the body has ", body.inputs.size(), " inputs but needs ", carried + 2,
                        ": the iteration, the condition and each carried value");
  }
  if (node.outputs.size() < carried) {
    return InvalidModel("carries ", carried, " values but has ", node.outputs.size(), " outputs");
  }
  if (body.outputs.size() != node.outputs.size() + 1) {
    return InvalidModel("the body has ", body.outputs.size(), " outputs but needs ",
                        node.outputs.size() + 1, ": the condition and each output of the loop");
  }
  TENON_RETURN_IF_ERROR(TypeBodyInputs(model, node, body));
  TENON_RETURN_IF_ERROR(InferGraph(model, ops, body));

  Types types = TypesOf(model, body.outputs);
  if (types[0] != ValueType{DataType::kBool}) {
    return InvalidModel("the body's first output is ", types[0], " but must be a bool condition");
  }
  types.erase(types.begin());
  for (size_t i = 0; i < carried; ++i) {
    const ValueType& before = model.values[body.inputs[i + 2]].type;
    if (!Carries(before, types[i])) {
      return InvalidModel("the body turns carried value ", i, " from ", before, " into ", types[i]);
    }
  }
  for (size_t i = carried; i < types.size(); ++i) {
    if (!types[i].is_tensor()) {
      return InvalidModel("scan output ", i - carried, " is ", types[i], " but must be a tensor");
    }
  }
  return types;
}

absl::StatusOr<Types> InferNode(Model& model, const OpSet& ops, Node& node) {
  if (node.op_type == "If") return InferIf(model, ops, node);
  if (node.op_type == "Loop") return InferLoop(model, ops, node);
  if (!node.subgraphs.empty()) return InvalidModel("no attribute of it may be a graph");
  TENON_ASSIGN_OR_RETURN(const std::unique_ptr<Op> op, ops.Make(node));
  Types types(node.outputs.size());
  TENON_RETURN_IF_ERROR(op->InferTypes(TypesOf(model, node.inputs), types));
  return types;
}

absl::Status InferGraph(Model& model, const OpSet& ops, Graph& graph) {
  for (Node& node : graph.nodes) {
    const absl::StatusOr<Types> types = InferNode(model, ops, node);
    if (!types.ok()) return At(Describe(model, node), types.status());
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      ValueId& id = node.outputs[i];
      if (id == kOmitted && !node.subgraphs.empty()) id = model.AddValue({});
      if (id != kOmitted) model.values[id].type = (*types)[i];
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOperators(const Model& model, const OpSet& ops) {
  std::set<std::string> found;
  CollectUnsupported(model.graph, ops, found);
  if (found.empty()) return absl::OkStatus();
  return NotImplemented("unsupported operator", found.size() > 1 ? "s: " : ": ",
                        absl::StrJoin(found, ", "));
}

absl::Status InferTypes(Model& model, const OpSet& ops) {
  TENON_RETURN_IF_ERROR(LowerFourBitConstants(model));
  TENON_RETURN_IF_ERROR(InferGraph(model, ops, model.graph));
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    model.outputs[i].type = model.values[model.graph.outputs[i]].type;
  }
  return absl::OkStatus();
}

}  // namespace tenon
