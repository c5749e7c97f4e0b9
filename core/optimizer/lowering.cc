#include "core/optimizer/lowering.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/graph/function_body.h"
#include "core/graph/reader.h"
#include "core/ops/type_class.h"

namespace tenon {
namespace {

const Definition* FindDefinition(std::string_view op_type) {
  for (const auto family :
       {ClassicalDefinitions, ControlDefinitions, QuantizedDefinitions, TensorDefinitions}) {
    const auto found = std::ranges::find(family(), op_type, &Definition::op_type);
    if (found != family().end()) return &*found;
  }
  return nullptr;
}

Node Copy(std::string_view op_type, ValueId from, ValueId to) {
  return {.op_type = std::string(op_type), .opset = kMaxOpset, .inputs = {from}, .outputs = {to}};
}

Node Cast(ValueId from, ValueId to, DataType type) {
  Node cast = Copy("Cast", from, to);
  cast.attributes["to"] = static_cast<int64_t>(type);
  return cast;
}

// Puts a graph in the place of a tenon.Call.
absl::Status Splice(const Graph& graph, const Node& call, std::vector<Node>& nodes) {
  if (graph.inputs.size() != call.inputs.size() || graph.outputs.size() != call.outputs.size()) {
    return InvalidModel("its graph has ", graph.inputs.size(), " inputs and ", graph.outputs.size(),
                        " outputs, but needs ", call.inputs.size(), " and ", call.outputs.size());
  }
  for (size_t i = 0; i < call.inputs.size(); ++i)
    nodes.push_back(Copy("Identity", call.inputs[i], graph.inputs[i]));
  std::ranges::copy(graph.nodes, std::back_inserter(nodes));
  for (size_t i = 0; i < call.outputs.size(); ++i)
    nodes.push_back(Copy("Identity", graph.outputs[i], call.outputs[i]));
  return absl::OkStatus();
}

// Names the nodes of a body after the node that they stand for, and resolves what they take from
// it.
absl::Status Adopt(const Node& original, const std::string& name, Call& call,
                   std::vector<Node>& body) {
  std::vector<Node> nodes;
  for (Node& node : body) {
    node.name = name;
    for (Graph& graph : node.subgraphs)
      TENON_RETURN_IF_ERROR(Adopt(original, name, call, graph.nodes));
    if (node.attributes.erase("inherit") > 0) {
      node.attributes.insert(original.attributes.begin(), original.attributes.end());
      node.subgraphs = original.subgraphs;
    }
    if (node.op_type == "tenon.Call") {
      const Graph& graph = *call.FindGraph(std::get<std::string>(node.attributes.at("graph")));
      TENON_RETURN_IF_ERROR(Splice(graph, node, nodes));
    } else {
      nodes.push_back(std::move(node));
    }
  }
  body = std::move(nodes);
  return absl::OkStatus();
}

int InputsOf(const Definition* definition, const Node& node) {
  const bool listed = definition == nullptr || definition->inputs.max >= kAnyNumber;
  return listed ? static_cast<int>(node.inputs.size()) : definition->inputs.max;
}

absl::StatusOr<std::vector<Node>> InlineDefinition(Model& model, const Node& node, Call& call,
                                                   const Definition& definition) {
  TENON_RETURN_IF_ERROR(CheckArity(node, definition.inputs, definition.outputs));
  const std::string statements = definition.write(call);
  TENON_RETURN_IF_ERROR(call.status());
  Node arguments = {
      .name = node.name, .op_type = node.op_type, .inputs = node.inputs, .outputs = node.outputs};
  arguments.inputs.resize(InputsOf(&definition, node), kOmitted);
  for (const ConstantPtr& constant : call.supplied()) {
    arguments.inputs.push_back(model.AddValue({node.name, {constant->type()}, constant}));
  }
  return InlineText(model, arguments, statements);
}

// Counts the n-grams of the strings' positions in the pool.
std::vector<Node> NGramsOfStrings(Model& model, Node node, const std::vector<std::string>& pool) {
  std::map<std::string_view, int64_t> last;
  for (int64_t i = 0; i < std::ssize(pool); ++i) last[pool[i]] = i;
  std::vector<int64_t> positions(pool.size());
  std::ranges::transform(pool, positions.begin(),
                         [&](const std::string& word) { return last[word]; });
  const ConstantPtr keys = ConstantOfStrings({std::ssize(pool)}, pool);
  Node lookup = {.name = node.name,
                 .op_type = "tenon.Lookup",
                 .opset = 1,
                 .inputs = {node.inputs[0], model.AddValue({node.name, {keys->type()}, keys})},
                 .outputs = {model.AddValue({node.name})}};
  node.inputs[0] = lookup.outputs[0];
  node.attributes.erase("pool_strings");
  node.attributes["pool_int64s"] = std::move(positions);
  return {std::move(lookup), std::move(node)};
}

}  // namespace

const Graph* Call::FindGraph(std::string_view name) {
  const std::optional<int64_t> place = Find<int64_t>(name);
  if (!place) return nullptr;
  if (*place >= 0 && *place < std::ssize(node_.subgraphs)) return &node_.subgraphs[*place];
  Fail(InvalidModel("attribute \"", name, "\" is no graph"));
  return nullptr;
}

ConstantPtr Call::FindConstant(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  return found == node_.attributes.end() ? nullptr : AsConstant(found->second);
}

std::string Call::Supply(ConstantPtr constant) {
  supplied_.push_back(std::move(constant));
  return absl::StrCat("x", inputs_ + supplied_.size() - 1);
}

bool CanLower(const Node& node) {
  return FindDefinition(node.op_type) != nullptr || HasStandardBody(node);
}

absl::StatusOr<std::vector<Node>> Lower(Model& model, const Node& node) {
  const Definition* const definition = FindDefinition(node.op_type);
  Call call(model, node, InputsOf(definition, node));
  TENON_ASSIGN_OR_RETURN(std::vector<Node> body,
                         definition != nullptr ? InlineDefinition(model, node, call, *definition)
                                               : InlineStandardBody(model, node));
  const bool by_output = node.name.empty() && !node.outputs.empty() && node.outputs[0] != kOmitted;
  const std::string& name = by_output ? model.values[node.outputs[0]].name : node.name;
  TENON_RETURN_IF_ERROR(Adopt(node, absl::StrCat(name, "/", node.op_type), call, body));
  return body;
}

std::vector<Node> WithCastsToFloat(Model& model, const Node& node, const OpTraits& traits) {
  if (!traits.only_float) return {};
  const DataType type = model.values[node.inputs[0]].type.element;
  std::vector<Node> nodes;
  Node inner = node;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kOmitted || traits.value_inputs.contains(i) ||
        traits.shape_inputs.contains(i))
      continue;
    const DataType given = model.values[node.inputs[i]].type.element;
    if (given == DataType::kFloat32 || (i > 0 && !IsFloatingPoint(given))) continue;
    inner.inputs[i] = model.AddValue({model.values[node.inputs[i]].name});
    nodes.push_back(Cast(node.inputs[i], inner.inputs[i], DataType::kFloat32));
  }
  if (nodes.empty()) return {};
  const size_t place = nodes.size();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kOmitted) continue;
    inner.outputs[i] = model.AddValue({model.values[node.outputs[i]].name});
    nodes.push_back(Cast(inner.outputs[i], node.outputs[i], type));
  }
  nodes.insert(nodes.begin() + static_cast<int64_t>(place), std::move(inner));
  return nodes;
}

std::vector<Node> StringForm(Model& model, const Node& node) {
  if (node.inputs.empty() || node.inputs[0] == kOmitted || node.outputs.size() != 1) return {};
  Call call(model, node, 0);
  if (node.op_type == "TfIdfVectorizer" && call.Holds<std::vector<std::string>>("pool_strings")) {
    return NGramsOfStrings(model, node, call.List<std::string>("pool_strings"));
  }
  if (node.op_type != "Cast" && node.op_type != "CastLike") return {};
  const int64_t to = call.has_input(1) ? call.type_number(1) : call.Int("to", 0);
  const bool reads = call.type(0) == ValueType{DataType::kString};
  const bool writes = to == static_cast<int64_t>(DataType::kString);
  if (!reads && !writes) return {};
  Node form = Copy("Identity", node.inputs[0], node.outputs[0]);
  form.name = node.name;
  if (reads != writes) {
    form.op_type = reads ? "tenon.ParseNumbers" : "tenon.FormatNumbers";
    form.opset = 1;
    form.attributes["to"] = to;
  }
  return {form};
}

std::string FloatConstant(std::string_view name, float value) {
  // By its bits, since the syntax has no spelling for some floats.
  return absl::StrFormat("%s_bits = Constant<value = int32 {%d}>() %s = BitCast<to = 1>(%s_bits)\n",
                         name, std::bit_cast<int32_t>(value), name, name);
}

std::string FloatLike(std::string_view name, float value, std::string_view other) {
  return absl::StrCat(FloatConstant(absl::StrCat(name, "_float"), value), name, " = CastLike(",
                      name, "_float, ", other, ")\n");
}

std::string IntConstant(std::string_view name, int64_t value) {
  return absl::StrCat(name, " = Constant<value_int = ", value, ">()\n");
}

std::string IntsConstant(std::string_view name, const Dims& values) {
  return absl::StrCat(name, " = Constant<value_ints = ", values, ">()\n");
}

std::string Names(std::string_view stem, int64_t begin, int64_t end) {
  std::string names;
  for (int64_t i = begin; i < end; ++i) absl::StrAppend(&names, i > begin ? ", " : "", stem, i);
  return names;
}

}  // namespace tenon
