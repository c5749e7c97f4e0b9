#include "core/optimizer/rewriter.h"

#include <utility>

#include "core/common/shape.h"
#include "core/optimizer/liveness.h"
#include "core/optimizer/optimizer.h"

namespace tenon {

Rewriter::Rewriter(Model& model)
    : model_(model),
      reads_(CountReads(model)),
      facts_(DeriveShapeFacts(model)),
      makers_(reads_.size()),
      last_readers_(reads_.size()) {}

void Rewriter::Apply(Model& model, std::span<const Rule> rules) {
  Rewriter(model).Visit(model.graph, rules);
  RemoveDeadCode(model);
}

void Rewriter::Visit(Graph& graph, std::span<const Rule> rules) {
  for (Node& node : graph.nodes) {
    for (Graph& subgraph : node.subgraphs) Visit(subgraph, rules);
    for (const ValueId id : node.inputs) {
      if (id != kOmitted) last_readers_[id] = {&graph, &node};
    }
  }
  graph_ = &graph;
  for (Node& node : graph.nodes) {
    if (node.outputs.empty() || node.outputs[0] == kOmitted) continue;
    if (model_.values[node.outputs[0]].type != ValueType{DataType::kFloat32}) continue;
    for (const Rule rule : rules) rule(*this, node);
    makers_[node.outputs[0]] = {&graph, &node};
  }
}

const Node* Rewriter::Find(const std::vector<Place>& places, ValueId id,
                           std::string_view op_type) const {
  if (id == kOmitted || places[id].graph != graph_) return nullptr;
  return places[id].node->op_type == op_type ? places[id].node : nullptr;
}

const Node* Rewriter::Maker(ValueId id, std::string_view op_type) const {
  return Find(makers_, id, op_type);
}

const Node* Rewriter::PrivateMaker(ValueId id, std::string_view op_type) const {
  return id == kOmitted || IsShared(id) ? nullptr : Maker(id, op_type);
}

const Node* Rewriter::SoleReader(const Node& node, std::string_view op_type) const {
  if (node.outputs.size() != 1 || IsShared(node.outputs[0])) return nullptr;
  return Find(last_readers_, node.outputs[0], op_type);
}

ShapeFacts Rewriter::Facts(ValueId id) const { return id == kOmitted ? ShapeFacts() : facts_[id]; }

ConstantPtr Rewriter::Floats(ValueId id) const {
  if (id == kOmitted || model_.values[id].type.element != DataType::kFloat32) return nullptr;
  return model_.values[id].constant;
}

std::optional<double> Rewriter::Scalar(ValueId id, int max_rank) const {
  const Constant* constant = id == kOmitted ? nullptr : model_.values[id].constant.get();
  if (constant == nullptr || constant->size() != 1 || constant->shape().size() > max_rank)
    return {};
  if (const auto floats = constant->Values<float>(); floats.ok()) return floats->front();
  if (const auto integers = constant->Values<int64_t>(); integers.ok()) return integers->front();
  return std::nullopt;
}

std::optional<std::vector<float>> Rewriter::PerChannel(ValueId id, int min_rank, int axis,
                                                       int64_t channels) const {
  const ConstantPtr constant = Floats(id);
  if (!constant || channels * sizeof(float) > kMaxFoldedBytes) return std::nullopt;
  const Dims& shape = constant->shape();
  if (shape.size() > min_rank) return std::nullopt;
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1 && (i != shape.size() + axis || shape[i] != channels)) return std::nullopt;
  }
  absl::StatusOr<std::vector<float>> values = constant->Values<float>();
  if (!values.ok()) return std::nullopt;
  return values->size() == 1 ? std::vector(channels, values->front()) : *std::move(values);
}

std::optional<ValueId> Rewriter::AbsorbAlongLastAxis(Node& node, std::string_view op_type) {
  const ShapeFacts facts = Facts(node.outputs[0]);
  if (!facts.last_dim) return std::nullopt;
  const ValueId operand = OtherInput(SoleReader(node, op_type), node.outputs[0]);
  const Dims vector = {*facts.last_dim};
  if (ByteSize(DataType::kFloat32, vector).value_or(0) == 0) return std::nullopt;
  const auto values = PerChannel(operand, facts.min_rank, -1, vector[0]);
  if (!values) return std::nullopt;
  Absorb(node);
  facts_[node.outputs[0]] = facts;
  if (Floats(operand)->shape() == vector) return operand;
  return AddConstant(node, op_type, Constant::Of(vector, *values));
}

void Rewriter::Absorb(Node& node) {
  // Without outputs, the reader is dead code.
  node.outputs = std::exchange(last_readers_[node.outputs[0]].node->outputs, {});
}

ValueId Rewriter::AddConstant(const Node& node, std::string_view role, ConstantPtr constant) {
  reads_.push_back(1);
  facts_.emplace_back();
  makers_.emplace_back();
  last_readers_.emplace_back();
  return model_.AddValue({absl::StrCat(model_.values[node.outputs[0]].name, "/", role),
                          {constant->type()},
                          std::move(constant)});
}

}  // namespace tenon
