#include "core/optimizer/type_inference.h"

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/optimizer/lowering.h"
#include "core/optimizer/quantized_lowering.h"

namespace tenon {
namespace {

using Types = std::vector<ValueType>;

void CollectUnsupported(const Graph& graph, const OpSet& ops, std::set<std::string>& found) {
  for (const Node& node : graph.nodes) {
    if (!ops.Has(node.op_type) && !CanLower(node)) {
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
  return a.element == b.element && a.sequence == b.sequence && a.key == b.key;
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

// Gives the node's outputs their types, or else returns the nodes that are to stand for it.
absl::StatusOr<std::vector<Node>> InferNode(Model& model, const OpSet& ops, Node& node) {
  if (!ops.Has(node.op_type)) return CanLower(node) ? Lower(model, node) : MakeOp(node).status();
  Types types(node.outputs.size());
  if (node.op_type == "If" || node.op_type == "Loop") {
    TENON_ASSIGN_OR_RETURN(types, (node.op_type == "If" ? InferIf : InferLoop)(model, ops, node));
  } else {
    if (!node.subgraphs.empty()) return InvalidModel("no attribute of it may be a graph");
    if (std::vector<Node> form = StringForm(model, node); !form.empty()) return form;
    TENON_ASSIGN_OR_RETURN(const std::unique_ptr<Op> op, ops.Make(node));
    if (std::vector<Node> cast = WithCastsToFloat(model, node, op->traits()); !cast.empty())
      return cast;
    TENON_RETURN_IF_ERROR(op->InferTypes(TypesOf(model, node.inputs), types));
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    ValueId& id = node.outputs[i];
    if (id == kOmitted && !node.subgraphs.empty()) id = model.AddValue({});
    if (id != kOmitted) model.values[id].type = types[i];
  }
  return std::vector<Node>();
}

absl::Status InferNodes(Model& model, const OpSet& ops, std::vector<Node> nodes, Graph& graph) {
  for (Node& node : nodes) {
    absl::StatusOr<std::vector<Node>> stand_ins = InferNode(model, ops, node);
    if (!stand_ins.ok()) return At(Describe(model, node), stand_ins.status());
    if (stand_ins->empty()) graph.nodes.push_back(std::move(node));
    TENON_RETURN_IF_ERROR(InferNodes(model, ops, *std::move(stand_ins), graph));
  }
  return absl::OkStatus();
}

absl::Status InferGraph(Model& model, const OpSet& ops, Graph& graph) {
  return InferNodes(model, ops, std::exchange(graph.nodes, {}), graph);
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
