#include "core/optimizer/rewriter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/common/shape.h"
#include "core/graph/reader.h"
#include "core/ops/steering.h"
#include "core/optimizer/liveness.h"
#include "core/optimizer/optimizer.h"

namespace tenon {

Rewriter::Rewriter(Model& model, Types types)
    : model_(model),
      types_(types),
      reads_(CountReads(model)),
      element_reads_(CountElementReads(model)),
      facts_(DeriveShapeFacts(model)),
      makers_(reads_.size()),
      readers_(reads_.size()) {}

void Rewriter::Apply(Model& model, std::span<const Rule> rules, Types types) {
  const auto each = [&](Rewriter& rewriter, Node& node) {
    for (const Rule rule : rules) {
      if (!rewriter.IsOnOffer(node)) break;
      rule(rewriter, node);
      rewriter.RecordMaker(node);
    }
  };
  Visit(model, each, types);
}

void Rewriter::Visit(Model& model, Visitor rule, Types types) {
  Rewriter(model, types).VisitGraph(model.graph, rule);
  RemoveDeadCode(model);
}

void Rewriter::VisitGraph(Graph& graph, Visitor rule) {
  for (Node& node : graph.nodes) {
    for (Graph& subgraph : node.subgraphs) VisitGraph(subgraph, rule);
  }
  graph_ = &graph;
  for (Node& node : graph.nodes) {
    RecordMaker(node);
    for (const ValueId id : node.inputs) {
      if (id != kOmitted) readers_[id].push_back({&graph, &node});
    }
  }
  std::vector<Node*> order;
  for (Node& node : graph.nodes) {
    offered_ = &node;
    const size_t earlier = emitted_.size();
    if (IsOnOffer(node)) rule(*this, node);
    order.push_back(&node);
    for (size_t i = earlier; i < emitted_.size(); ++i) order.push_back(&emitted_[i]);
  }
  if (emitted_.empty()) return;
  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (Node* node : order) nodes.push_back(std::move(*node));
  graph.nodes = std::move(nodes);
  emitted_.clear();
}

bool Rewriter::IsOnOffer(const Node& node) const {
  if (node.outputs.empty() || node.outputs[0] == kOmitted) return false;
  const ValueType& type = model_.values[node.outputs[0]].type;
  const bool narrow = type.element == DataType::kFloat16 || type.element == DataType::kBFloat16;
  return type.is_tensor() && ElementReads(node.outputs[0]) > 0 &&
         (narrow ? types_ == Types::kNarrowToo : type.element == DataType::kFloat32);
}

void Rewriter::RecordMaker(Node& node) {
  for (const ValueId id : node.outputs) {
    if (id != kOmitted) makers_[id] = {graph_, &node};
  }
}

const Node* Rewriter::Maker(ValueId id) const {
  return id != kOmitted && makers_[id].graph == graph_ ? makers_[id].node : nullptr;
}

const Node* Rewriter::Maker(ValueId id, std::string_view op_type) const {
  const Node* maker = Maker(id);
  return maker != nullptr && maker->op_type == op_type ? maker : nullptr;
}

const Node* Rewriter::PrivateMaker(ValueId id, std::string_view op_type) const {
  return id == kOmitted || IsShared(id) ? nullptr : Maker(id, op_type);
}

const Node* Rewriter::SoleReader(const Node& node, std::string_view op_type) const {
  if (node.outputs.size() != 1 || IsShared(node.outputs[0])) return nullptr;
  for (const Place& reader : readers_[node.outputs[0]]) {
    if (reader.graph == graph_ && reader.node->op_type == op_type) return reader.node;
  }
  return nullptr;
}

std::vector<const Node*> Rewriter::Readers(ValueId id) const {
  std::vector<const Node*> readers;
  for (const auto& [graph, node] : readers_[id]) {
    if (graph == graph_ && node->inputs[0] == id && IsOnOffer(*node)) readers.push_back(node);
  }
  return readers;
}

int64_t Rewriter::OutputCount(ValueId id) const { return std::ranges::count(graph_->outputs, id); }

ShapeFacts Rewriter::Facts(ValueId id) const { return id == kOmitted ? ShapeFacts() : facts_[id]; }

const Constant* Rewriter::ConstantOf(ValueId id) const {
  return id == kOmitted ? nullptr : model_.values[id].constant.get();
}

ConstantPtr Rewriter::Floats(ValueId id) const {
  if (id == kOmitted || TypeOf(id) != DataType::kFloat32) return nullptr;
  return model_.values[id].constant;
}

std::optional<double> Rewriter::Scalar(ValueId id, int max_rank) const {
  const Constant* constant = ConstantOf(id);
  if (constant == nullptr || constant->size() != 1 || constant->shape().size() > max_rank) {
    return std::nullopt;
  }
  alignas(int64_t) std::array<std::byte, sizeof(int64_t)> bytes = {};
  const size_t width = constant->byte_size();
  if (width == 0 || width > bytes.size() || !constant->Read(0, {bytes.data(), width}).ok()) {
    return std::nullopt;
  }
  return ReadNumber(Tensor::Dense(constant->type(), {}, bytes.data()), 0);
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
  return AddConstant(op_type, Constant::Of(vector, *values));
}

void Rewriter::Absorb(Node& node) {
  // Without outputs, the reader is dead code.
  node.outputs = std::exchange(readers_[node.outputs[0]].back().node->outputs, {});
}

ValueId Rewriter::AddValue(Value value) {
  reads_.push_back(1);
  element_reads_.push_back(1);
  facts_.emplace_back();
  makers_.emplace_back();
  readers_.emplace_back();
  return model_.AddValue(std::move(value));
}

std::string Rewriter::NameOnOffer() const {
  return offered_->name.empty() ? model_.values[offered_->outputs[0]].name : offered_->name;
}

ValueId Rewriter::AddValueLike(ValueId original, std::string_view role) {
  const Value& value = model_.values[original];
  return AddValue({absl::StrCat(value.name, "/", role), value.type});
}

ValueId Rewriter::AddConstant(std::string_view role, ConstantPtr constant) {
  return AddValue({absl::StrCat(model_.values[offered_->outputs[0]].name, "/", role),
                   {constant->type()},
                   std::move(constant)});
}

ValueId Rewriter::AddScalar(DataType type, double value) {
  const uint64_t bits = ElementBits(type, value);
  const auto bytes = std::as_bytes(std::span(&bits, 1)).first(BitsPerElement(type) / 8);
  return AddConstant(
      absl::StrCat(value),
      std::make_shared<Constant>(type, Dims(), std::vector(bytes.begin(), bytes.end())));
}

void Rewriter::Emit(Node node) {
  if (node.name.empty()) node.name = offered_->name;
  RecordMaker(emitted_.emplace_back(std::move(node)));
}

ValueId Rewriter::Emit(std::string_view op_type, std::vector<ValueId> inputs, Attributes attributes,
                       std::optional<DataType> type) {
  const std::string name = absl::StrCat(NameOnOffer(), "/", op_type);
  const ValueId output = AddValue({name, {type.value_or(TypeOf(inputs[0]))}});
  Node node = MakeNode(op_type, std::move(inputs), std::move(attributes));
  node.name = name;
  node.outputs = {output};
  Emit(std::move(node));
  return output;
}

ValueId Rewriter::Guard(std::string_view purpose, const std::vector<Assumption>& assumptions,
                        bool dense) {
  std::vector<ValueId> inputs;
  std::vector<std::string> shapes;
  for (const auto& [value, shape] : assumptions) {
    inputs.push_back(value);
    shapes.push_back(shape);
  }
  const ValueId passed = Emit("tenon.Guard", std::move(inputs),
                              {{"shapes", std::move(shapes)}, {"dense", int64_t{dense}}});
  emitted_.back().name = absl::StrCat(NameOnOffer(), "/", purpose);
  return passed;
}

ValueId Rewriter::Retire(const Node& node, size_t output) {
  const ValueId old = node.outputs[output];
  Node& retired = *makers_[old].node;
  retired.outputs[output] = AddValueLike(old, "unfused");
  element_reads_.back() = 0;
  RecordMaker(retired);
  return old;
}

ValueId Rewriter::TakeOverOutput(ValueId id) {
  const ValueId successor = AddValue(model_.values[id]);
  model_.values[id].name += "/unfused";
  std::ranges::replace(graph_->outputs, id, successor);
  return successor;
}

void Rewriter::Note(std::string_view fusion, std::string_view refusal) {
  model_.fusions.push_back({std::string(fusion), NameOnOffer(), std::string(refusal)});
}

bool HasNode(const Graph& graph, std::initializer_list<std::string_view> op_types) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return std::ranges::count(op_types, node.op_type) > 0 ||
           std::ranges::any_of(node.subgraphs,
                               [&](const Graph& inner) { return HasNode(inner, op_types); });
  });
}

Node MakeNode(std::string_view op_type, std::vector<ValueId> inputs, Attributes attributes) {
  return {.op_type = std::string(op_type),
          .opset = op_type.find('.') == std::string_view::npos ? kMaxOpset : kTenonOpset,
          .inputs = std::move(inputs),
          .attributes = std::move(attributes)};
}

ValueId Unguarded(const Rewriter& rewriter, ValueId id) {
  while (const Node* guard = rewriter.Maker(id, "tenon.Guard")) id = guard->inputs[0];
  return id;
}

std::optional<int64_t> AxisOf(const Rewriter& rewriter, const Node* node) {
  if (node == nullptr) return std::nullopt;
  NodeReader attributes(*node);
  if (node->op_type == "Concat") return attributes.Find<int64_t>("axis");
  const std::optional<Dims> axes = attributes.Ints("axes");
  if (axes && axes->size() == 1) return (*axes)[0];
  const std::optional<double> axis = rewriter.Scalar(InputOf(node, 1), 1);
  if (!axis || std::abs(*axis) > kMaxRank) return std::nullopt;
  return static_cast<int64_t>(*axis);
}

Dims PermutationOf(const Node* node) {
  return node == nullptr ? Dims() : NodeReader(*node).Ints("perm").value_or(Dims());
}

}  // namespace tenon
