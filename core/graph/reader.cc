#include "core/graph/reader.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/common/shape.h"
#include "core/graph/attribute_proto.h"
#include "core/graph/byte_source.h"
#include "core/graph/inline_function.h"
#include "core/graph/model_file.h"
#include "core/graph/node_order.h"
#include "core/graph/op_name.h"
#include "core/graph/type_proto.h"
#include "core/graph/upgrade.h"

namespace tenon {
namespace {

using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using Imports = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;
using Opsets = std::unordered_map<std::string_view, int64_t>;

// Before this IR version, every initializer had to be listed as an input too.
constexpr int64_t kFirstIrWithDefaults = 4;

std::string Quoted(std::string_view noun, std::string_view name) {
  return absl::StrCat(noun, " \"", name, "\"");
}

absl::StatusOr<Opsets> ReadOpsets(const Imports& imports) {
  Opsets opsets;
  for (const onnx::OperatorSetIdProto& import : imports) {
    int64_t& version = opsets[CanonicalDomain(import.domain())];
    version = std::max(version, import.version());
  }
  const auto standard = opsets.find("");
  if (standard != opsets.end() && (standard->second < kMinOpset || standard->second > kMaxOpset)) {
    return NotImplemented("opset ", standard->second, " is not supported, only 1 to ", kMaxOpset,
                          "; export the model again or use onnx.version_converter");
  }
  return opsets;
}

ModelMetadata ReadMetadata(const onnx::ModelProto& proto, const Opsets& opsets) {
  ModelMetadata metadata = {.producer_name = proto.producer_name(),
                            .graph_name = proto.graph().name(),
                            .graph_description = proto.graph().doc_string(),
                            .domain = proto.domain(),
                            .description = proto.doc_string(),
                            .version = proto.model_version()};
  metadata.opsets.insert(opsets.begin(), opsets.end());
  for (const auto& entry : proto.metadata_props()) metadata.custom[entry.key()] = entry.value();
  return metadata;
}

struct Function {
  const onnx::FunctionProto* proto;
  size_t bytes;  // Roughly what one call adds to the model.
  Opsets opsets;
};

struct Scope;

// An attribute, with the scope that it was written in, since a graph may capture from there.
struct Argument {
  const onnx::AttributeProto* proto;
  const Scope* scope;
};

// One call of a local function.
struct Call {
  const Function* function;
  const Call* caller;
  std::string name;
  std::unordered_map<std::string_view, Argument> arguments;
};

// The names of one graph or one function body.
struct Scope {
  struct Binding {
    ValueId id;
    bool pending;  // The node that makes it is further down the file.
  };

  // In a file that is in order, a name means its innermost definition so far. That lets a subgraph
  // read an outer value and then shadow it. Only when there is none does a later one count.
  std::optional<ValueId> Find(std::string_view name) const {
    std::optional<ValueId> later;
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
      const auto found = scope->names.find(name);
      if (found == scope->names.end()) continue;
      if (!found->second.pending) return found->second.id;
      if (!later) later = found->second.id;
    }
    return later;
  }

  absl::Status Bind(std::string_view name, Binding binding) {
    if (names.emplace(name, binding).second) return absl::OkStatus();
    return InvalidModel("the name \"", name, "\" is defined twice");
  }

  const Scope* parent = nullptr;  // Null for a function body, which captures nothing.
  const Call* call = nullptr;     // Null outside functions.
  int depth = 0;
  std::unordered_map<std::string_view, Binding> names;
};

class Reader {
 public:
  Reader(ModelFile& file, Model& model) : file_(file), model_(model) {}

  absl::Status Read() && {
    const onnx::ModelProto& proto = file_.proto();
    if (proto.opset_import().empty()) {
      return InvalidModel("the model imports no opset; the file may be truncated");
    }
    TENON_ASSIGN_OR_RETURN(opsets_, ReadOpsets(proto.opset_import()));
    model_.metadata = ReadMetadata(proto, opsets_);
    TENON_RETURN_IF_ERROR(IndexFunctions(proto));
    TENON_ASSIGN_OR_RETURN(model_.graph, ReadGraph(proto.graph(), Scope()));
    for (const onnx::ValueInfoProto& output : proto.graph().output()) {
      model_.outputs.push_back(DecodeNameAndShape(output));
      // Type inference has the last word, and can say more about a type that Tenon lacks.
      model_.outputs.back().type = DecodeType(output.type()).value_or(ValueType());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Node>> InlineAlone(const onnx::FunctionProto& function,
                                                const onnx::NodeProto& call, const Node& node) && {
    opsets_.insert(model_.metadata.opsets.begin(), model_.metadata.opsets.end());
    TENON_ASSIGN_OR_RETURN(Opsets opsets, ReadOpsets(function.opset_import()));
    Graph graph;
    TENON_RETURN_IF_ERROR(Inline({&function, 0, std::move(opsets)}, call, Scope(), node, graph));
    return std::move(graph.nodes);
  }

 private:
  using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

  absl::Status IndexFunctions(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& proto : model.functions()) {
      const std::string place = Quoted("function", QualifiedName(proto.domain(), proto.name()));
      absl::StatusOr<Opsets> opsets = ReadOpsets(proto.opset_import());
      if (!opsets.ok()) return At(place, opsets.status());
      const FunctionKey key = {CanonicalDomain(proto.domain()), proto.name(), proto.overload()};
      if (!functions_.emplace(key, Function{&proto, proto.SpaceUsedLong(), *std::move(opsets)})
               .second) {
        return InvalidModel(place, " is defined twice");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Graph> ReadGraph(const onnx::GraphProto& proto, Scope scope) {
    Graph graph;
    for (const onnx::TensorProto& tensor : proto.initializer()) {
      TENON_RETURN_IF_ERROR(AddInitializer(tensor.name(), file_.Decode(tensor), scope));
    }
    for (const onnx::SparseTensorProto& tensor : proto.sparse_initializer()) {
      TENON_RETURN_IF_ERROR(AddInitializer(tensor.values().name(), file_.Decode(tensor), scope));
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      TENON_RETURN_IF_ERROR(At(Quoted("input", input.name()), AddInput(input, scope, graph)));
    }
    TENON_RETURN_IF_ERROR(AddNodes(proto.node(), scope, graph));
    for (const onnx::ValueInfoProto& output : proto.output()) {
      TENON_ASSIGN_OR_RETURN(graph.outputs.emplace_back(), FindOutput(output.name(), scope));
      graph.declared_outputs.push_back(DecodeType(output.type()).value_or(ValueType()).element);
    }
    TENON_RETURN_IF_ERROR(SortNodes(model_, graph));
    return graph;
  }

  static absl::StatusOr<ValueId> FindOutput(std::string_view name, const Scope& scope) {
    const ValueId id = scope.Find(name).value_or(kOmitted);
    if (id == kOmitted) return InvalidModel(Quoted("output", name), " is never defined");
    return id;
  }

  absl::Status AddInitializer(const std::string& name, const absl::StatusOr<ConstantPtr>& constant,
                              Scope& scope) {
    if (!constant.ok()) return At(Quoted("initializer", name), constant.status());
    return scope.Bind(name, {model_.AddValue({name, {(*constant)->type()}, *constant}), false});
  }

  absl::Status AddInput(const onnx::ValueInfoProto& proto, Scope& scope, Graph& graph) {
    const bool is_main = scope.depth == 0;
    TENON_ASSIGN_OR_RETURN(const ValueType declared, DecodeType(proto.type()));
    const auto existing = scope.names.find(proto.name());
    ValueId id = kOmitted;
    if (existing != scope.names.end() && model_.values[existing->second.id].constant) {
      if (!is_main || file_.proto().ir_version() < kFirstIrWithDefaults) return absl::OkStatus();
      id = existing->second.id;
      Value& value = model_.values[id];
      if (declared != ValueType() && declared != value.type) {
        return InvalidModel("it is declared as ", declared, " but its initializer is ", value.type);
      }
      model_.defaults[id] = std::exchange(value.constant, nullptr);
    } else {
      if (is_main && declared == ValueType()) return InvalidModel("its type is missing");
      id = model_.AddValue({proto.name(), declared});
      // A loop body may leave an input that it ignores without a name.
      if (is_main || !proto.name().empty()) {
        TENON_RETURN_IF_ERROR(scope.Bind(proto.name(), {id, false}));
      }
    }
    graph.inputs.push_back(id);
    if (is_main) {
      model_.inputs.push_back(DecodeNameAndShape(proto));
      model_.inputs.back().type = model_.values[id].type;
    }
    return absl::OkStatus();
  }

  // Every output gets its id first, so that a node may read one from further down.
  absl::Status AddNodes(const NodeProtos& protos, Scope& scope, Graph& graph) {
    past_limit_ = scope.depth > kMaxNesting;
    if (past_limit_) return NestedTooDeeply();
    past_limit_ = (node_count_ += protos.size()) > kMaxNodes;
    if (past_limit_)
      return NotImplemented("the model has more than the limit of ", kMaxNodes, " nodes");
    std::vector<Node> nodes(protos.size());
    for (int i = 0; i < protos.size(); ++i) {
      TENON_RETURN_IF_ERROR(Declare(protos[i], scope, nodes[i]));
    }
    for (int i = 0; i < protos.size(); ++i) {
      absl::Status status = Define(protos[i], scope, nodes[i], graph);
      if (past_limit_) return status;
      if (!status.ok()) return At(Describe(model_, nodes[i]), status);
      for (const std::string& name : protos[i].output()) {
        if (!name.empty()) scope.names.at(name).pending = false;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Declare(const onnx::NodeProto& proto, Scope& scope, Node& node) {
    node.name = proto.name();
    if (scope.call != nullptr && !node.name.empty()) node.name.insert(0, scope.call->name + "/");
    node.op_type = QualifiedName(proto.domain(), proto.op_type());
    for (const std::string& name : proto.output()) {
      node.outputs.push_back(name.empty() ? kOmitted : model_.AddValue({name}));
      if (name.empty()) continue;
      const absl::Status status = scope.Bind(name, {node.outputs.back(), true});
      if (!status.ok()) return At(Describe(model_, node), status);
    }
    return absl::OkStatus();
  }

  // Completes `node`, and on success moves it or what it stands for into `graph`.
  absl::Status Define(const onnx::NodeProto& proto, const Scope& scope, Node& node, Graph& graph) {
    for (const std::string& name : proto.input()) {
      const std::optional<ValueId> id = name.empty() ? kOmitted : scope.Find(name);
      if (!id) return InvalidModel(Quoted("input", name), " is never defined");
      node.inputs.push_back(*id);
    }
    const auto function = functions_.find(
        FunctionKey(CanonicalDomain(proto.domain()), proto.op_type(), proto.overload()));
    if (function != functions_.end()) return Inline(function->second, proto, scope, node, graph);

    const std::optional<int> opset = FindOpset(CanonicalDomain(proto.domain()), scope);
    if (!opset) return InvalidModel("no opset is imported for ", Quoted("domain", proto.domain()));
    node.opset = *opset;
    TENON_RETURN_IF_ERROR(ReadAttributes(proto, scope, node));
    if (node.op_type != "Constant") {
      graph.nodes.push_back(std::move(node));
      return absl::OkStatus();
    }
    TENON_ASSIGN_OR_RETURN(const ConstantPtr constant, ConstantOf(node));
    if (node.outputs[0] != kOmitted) {
      model_.values[node.outputs[0]].type = {constant->type()};
      model_.values[node.outputs[0]].constant = constant;
    }
    return absl::OkStatus();
  }

  std::optional<int> FindOpset(std::string_view domain, const Scope& scope) const {
    const bool local = scope.call != nullptr && scope.call->function->opsets.contains(domain);
    const Opsets& opsets = local ? scope.call->function->opsets : opsets_;
    const auto found = opsets.find(domain);
    return found == opsets.end() ? std::nullopt : std::optional(static_cast<int>(found->second));
  }

  // Follows a reference to an attribute of the enclosing call, which may have left it out.
  static std::optional<Argument> Resolve(const onnx::AttributeProto& proto, const Scope& scope) {
    if (proto.ref_attr_name().empty() || scope.call == nullptr) return Argument{&proto, &scope};
    const auto found = scope.call->arguments.find(proto.ref_attr_name());
    return found == scope.call->arguments.end() ? std::nullopt : std::optional(found->second);
  }

  absl::Status ReadAttributes(const onnx::NodeProto& proto, const Scope& scope, Node& node) {
    std::map<std::string_view, Graph> graphs;
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      const std::string& name = attribute.name();
      if (node.attributes.contains(name) || graphs.contains(name)) {
        return InvalidModel(Quoted("attribute", name), " is given twice");
      }
      const std::optional<Argument> argument = Resolve(attribute, scope);
      if (!argument) continue;
      if (!argument->proto->ref_attr_name().empty()) {
        return InvalidModel(Quoted("attribute", name), " is a reference outside any function");
      }
      if (argument->proto != &attribute) {
        TENON_RETURN_IF_ERROR(CountInlined(argument->proto->SpaceUsedLong()));
      }
      if (argument->proto->has_g()) {
        const Scope inner = {argument->scope, argument->scope->call, scope.depth + 1};
        TENON_ASSIGN_OR_RETURN(graphs[name], ReadGraph(argument->proto->g(), inner));
        continue;
      }
      absl::StatusOr<Attribute> value = DecodeAttribute(*argument->proto, file_);
      if (!value.ok()) return At(Quoted("attribute", name), value.status());
      node.attributes.emplace(name, *std::move(value));
    }

    for (const std::string_view name : SubgraphNames(node.op_type)) {
      auto entry = graphs.extract(name);
      if (!entry) return InvalidModel(Quoted("attribute", name), " is missing or is no graph");
      node.subgraphs.push_back(std::move(entry.mapped()));
    }
    for (auto& [name, graph] : graphs) {
      node.attributes.emplace(name, static_cast<int64_t>(node.subgraphs.size()));
      node.subgraphs.push_back(std::move(graph));
    }
    return absl::OkStatus();
  }

  absl::Status CountInlined(size_t bytes) {
    inlined_bytes_ += bytes;
    past_limit_ = inlined_bytes_ > kMaxInlinedBytes;
    if (!past_limit_) return absl::OkStatus();
    return NotImplemented("local functions expand to more than ", kMaxInlinedBytes >> 20,
                          " MiB of nodes");
  }

  absl::Status Inline(const Function& function, const onnx::NodeProto& proto, const Scope& scope,
                      const Node& node, Graph& graph) {
    const onnx::FunctionProto& definition = *function.proto;
    for (const Call* call = scope.call; call != nullptr; call = call->caller) {
      if (call->function == &function) return InvalidModel("the function is recursive");
    }
    TENON_RETURN_IF_ERROR(CountInlined(function.bytes));
    if (proto.input_size() > definition.input_size() ||
        proto.output_size() > definition.output_size()) {
      return InvalidModel("the function has only ", definition.input_size(), " inputs and ",
                          definition.output_size(), " outputs");
    }

    // The name goes in front of that of every node in the body, so it must not be endless.
    const std::string& name = proto.name().empty() ? definition.name() : proto.name();
    Call call = {&function, scope.call, name.substr(0, 200)};
    Scope body = {nullptr, &call, scope.depth + 1};
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      if (const auto argument = Resolve(attribute, scope)) {
        call.arguments.emplace(attribute.name(), *argument);
      }
    }
    for (const onnx::AttributeProto& fallback : definition.attribute_proto()) {
      call.arguments.emplace(fallback.name(), Argument{&fallback, &body});
    }
    for (int i = 0; i < definition.input_size(); ++i) {
      const ValueId id = i < proto.input_size() ? node.inputs[i] : kOmitted;
      TENON_RETURN_IF_ERROR(body.Bind(definition.input(i), {id, false}));
    }
    TENON_RETURN_IF_ERROR(AddNodes(definition.node(), body, graph));

    // Through Identity, since a function may return one of its inputs, or one value twice.
    for (int i = 0; i < proto.output_size(); ++i) {
      if (node.outputs[i] == kOmitted) continue;
      TENON_ASSIGN_OR_RETURN(const ValueId result, FindOutput(definition.output(i), body));
      graph.nodes.push_back({.op_type = "Identity",
                             .opset = FindOpset("", body).value_or(kMaxOpset),
                             .inputs = {result},
                             .outputs = {node.outputs[i]}});
    }
    return absl::OkStatus();
  }

  ModelFile& file_;
  Model& model_;
  Opsets opsets_;
  std::map<FunctionKey, Function> functions_;
  int64_t node_count_ = 0;
  size_t inlined_bytes_ = 0;
  bool past_limit_ = false;  // The failure is the whole model's, so it names no enclosing node.
};

absl::StatusOr<Model> Read(const ByteSource& source, const std::filesystem::path& path,
                           bool upgraded = false) {
  ModelFile file(path);
  TENON_RETURN_IF_ERROR(file.Parse(source));
  for (const onnx::OperatorSetIdProto& import : file.proto().opset_import()) {
    if (!CanonicalDomain(import.domain()).empty() || import.version() < 1 ||
        import.version() >= kMinOpset || upgraded)
      continue;
    const absl::StatusOr<ByteSource> newer = Upgrade(source, kMinOpset);
    if (newer.ok()) return Read(*newer, path, /*upgraded=*/true);
    return At(absl::StrCat("opset ", import.version(), " cannot be upgraded to ", kMinOpset),
              newer.status());
  }
  Model model;
  TENON_RETURN_IF_ERROR(Reader(file, model).Read());
  std::vector<std::string> versions = file.external_data().versions();
  versions.push_back(source.version);
  if (std::ranges::count(versions, "") == 0) model.origin = absl::StrJoin(versions, " ");
  return model;
}

}  // namespace

absl::StatusOr<std::vector<Node>> InlineFunction(Model& model, const onnx::FunctionProto& function,
                                                 const onnx::NodeProto& call, const Node& node) {
  ModelFile file({});
  return Reader(file, model).InlineAlone(function, call, node);
}

absl::StatusOr<Model> ReadModel(const std::filesystem::path& path) {
  const absl::StatusOr<ByteSource> source = ByteSource::Open(path);
  absl::StatusOr<Model> model = source.ok() ? Read(*source, path) : source.status();
  if (!model.ok()) return At(path.string(), model.status());
  return model;
}

absl::StatusOr<Model> ReadModel(std::span<const std::byte> bytes) {
  return Read(ByteSource::Borrow(bytes), {});
}

}  // namespace tenon
