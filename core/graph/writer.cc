#include "core/graph/writer.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

#include "core/common/files.h"
#include "core/graph/attribute_proto.h"
#include "core/graph/packed_constant.h"
#include "core/graph/reader.h"
#include "core/graph/tensor_proto.h"
#include "core/graph/type_proto.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFunctionDomain = "tenon.functions";

void EncodeMetadata(const ModelMetadata& metadata, onnx::ModelProto& proto) {
  proto.set_ir_version(onnx::IR_VERSION);
  proto.set_producer_name(metadata.producer_name);
  proto.set_domain(metadata.domain);
  proto.set_doc_string(metadata.description);
  proto.set_model_version(metadata.version);
  proto.mutable_graph()->set_name(metadata.graph_name);
  proto.mutable_graph()->set_doc_string(metadata.graph_description);
  for (const auto& [key, value] : metadata.custom) {
    onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
}

template <typename ModelOrFunction>
void Import(const std::string& domain, int64_t version, ModelOrFunction& proto) {
  onnx::OperatorSetIdProto& import = *proto.add_opset_import();
  import.set_domain(domain);
  import.set_version(version);
}

class Writer {
 public:
  Writer(const Model& model, fs::path path, size_t max_embedded_bytes)
      : model_(model),
        path_(std::move(path)),
        room_(max_embedded_bytes),
        names_(model.values.size()),
        opsets_(model.metadata.opsets.begin(), model.metadata.opsets.end()) {}

  absl::Status Write() {
    PendingFile file(path_);
    TENON_RETURN_IF_ERROR(file.status());
    EncodeMetadata(model_.metadata, proto_);
    TENON_RETURN_IF_ERROR(EncodeMainGraph(*proto_.mutable_graph()));
    opsets_.emplace("", kMaxOpset);
    for (const auto& [domain, version] : opsets_) Import(domain, version, proto_);

    const bool serialized = proto_.SerializeToOstream(&file.stream());
    TENON_RETURN_IF_ERROR(file.Close());
    if (!serialized) return NotImplemented("the graph is over protobuf's limit of 2 GiB");
    if (data_) TENON_RETURN_IF_ERROR(data_->Commit());
    return file.Commit();
  }

 private:
  // Names are unique across the file, so that none is ever shadowed.
  std::string Unique(std::string name) {
    while (name.empty() || !taken_.insert(name).second) absl::StrAppend(&name, "_", taken_.size());
    return name;
  }

  std::string NameOf(ValueId id) {
    if (id == kOmitted) return "";
    if (names_[id].empty()) names_[id] = Unique(model_.values[id].name);
    return names_[id];
  }

  void AddIdentity(ValueId from, const std::string& to, onnx::GraphProto& graph) {
    onnx::NodeProto& node = *graph.add_node();
    node.set_op_type("Identity");
    node.add_input(NameOf(from));
    node.add_output(to);
  }

  absl::Status EncodeMainGraph(onnx::GraphProto& proto) {
    const Graph& graph = model_.graph;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      EncodeValueInfo(model_.inputs[i], *proto.add_input());
      names_[graph.inputs[i]] = Unique(model_.inputs[i].name);
    }
    std::vector<size_t> renamed;  // Outputs whose values already go by another name.
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      EncodeValueInfo(model_.outputs[i], *proto.add_output());
      if (!taken_.insert(model_.outputs[i].name).second) continue;
      if (names_[graph.outputs[i]].empty()) {
        names_[graph.outputs[i]] = model_.outputs[i].name;
      } else {
        renamed.push_back(i);
      }
    }
    for (const Node& node : graph.nodes) TENON_RETURN_IF_ERROR(EncodeNode(node, *proto.add_node()));
    for (const size_t i : renamed) AddIdentity(graph.outputs[i], model_.outputs[i].name, proto);

    // Every constant in use has a name by now. Subgraphs capture theirs from here.
    for (ValueId id = 0; id < std::ssize(model_.values); ++id) {
      const auto fallback = model_.defaults.find(id);
      const ConstantPtr& constant =
          fallback != model_.defaults.end() ? fallback->second : model_.values[id].constant;
      if (!constant || names_[id].empty()) continue;
      onnx::TensorProto& tensor = *proto.add_initializer();
      tensor.set_name(names_[id]);
      TENON_RETURN_IF_ERROR(EncodeWeight(*constant, tensor));
    }
    return absl::OkStatus();
  }

  absl::Status EncodeSubgraph(const Graph& graph, onnx::GraphProto& proto) {
    for (const ValueId id : graph.inputs) {
      EncodeValueInfo({NameOf(id), model_.values[id].type}, *proto.add_input());
    }
    for (const Node& node : graph.nodes) TENON_RETURN_IF_ERROR(EncodeNode(node, *proto.add_node()));
    // ONNX wants a subgraph to make its own outputs.
    for (const ValueId id : graph.outputs) {
      const std::string name = Unique(NameOf(id));
      AddIdentity(id, name, proto);
      EncodeValueInfo({name, model_.values[id].type}, *proto.add_output());
    }
    return absl::OkStatus();
  }

  absl::Status EncodeNode(const Node& node, onnx::NodeProto& proto) {
    const size_t dot = node.op_type.rfind('.');
    if (dot != std::string::npos) proto.set_domain(node.op_type.substr(0, dot));
    proto.set_op_type(dot == std::string::npos ? node.op_type : node.op_type.substr(dot + 1));
    proto.set_name(node.name);
    for (const ValueId id : node.inputs) proto.add_input(NameOf(id));
    for (const ValueId id : node.outputs) proto.add_output(NameOf(id));
    for (const auto& [name, value] : node.attributes) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      TENON_RETURN_IF_ERROR(EncodeAttribute(value, attribute));
    }

    const std::vector<std::string_view> names = SubgraphNames(node.op_type);
    if (names.size() != node.subgraphs.size()) {
      return NotImplemented("the subgraphs of ", Describe(model_, node), " cannot be written");
    }
    for (size_t i = 0; i < names.size(); ++i) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(std::string(names[i]));
      attribute.set_type(onnx::AttributeProto::GRAPH);
      attribute.mutable_g()->set_name(attribute.name());
      TENON_RETURN_IF_ERROR(EncodeSubgraph(node.subgraphs[i], *attribute.mutable_g()));
    }
    // A function could not capture values, and If and Loop mean the same in every opset.
    const int64_t opset = opsets_.emplace(proto.domain(), node.opset).first->second;
    if (opset != node.opset && names.empty()) MoveIntoFunction(proto, node.opset);
    return absl::OkStatus();
  }

  // Rewrites mix opsets. A graph has only one of each domain, but a function imports its own.
  void MoveIntoFunction(onnx::NodeProto& call, int opset) {
    onnx::FunctionProto& function = *proto_.add_functions();
    function.set_domain(kFunctionDomain);
    function.set_name(absl::StrCat(call.op_type(), "_", proto_.functions_size()));
    Import(call.domain(), opset, function);
    onnx::NodeProto& inner = *function.add_node();
    inner.Swap(&call);
    call.set_name(inner.name());
    inner.clear_name();
    call.set_domain(function.domain());
    call.set_op_type(function.name());
    for (const std::string& name : inner.input()) {
      if (!name.empty() && std::ranges::count(call.input(), name) == 0) call.add_input(name);
    }
    for (const std::string& name : inner.output()) {
      if (!name.empty()) call.add_output(name);
    }
    *function.mutable_input() = call.input();
    *function.mutable_output() = call.output();
    opsets_.emplace(kFunctionDomain, 1);
  }

  absl::Status EncodeWeight(const Constant& constant, onnx::TensorProto& proto) {
    if (constant.type() == DataType::kString) return EncodeTensor(constant, proto);
    const Constant stored = AsStored(constant);
    const size_t bytes = stored.byte_size();
    if (bytes <= room_) {
      room_ -= bytes;
      return EncodeTensor(constant, proto);
    }
    if (!data_) data_.emplace(path_.string() + ".data");
    EncodeHeader(constant, proto);
    proto.set_data_location(onnx::TensorProto::EXTERNAL);
    const auto note = [&](const char* key, const std::string& value) {
      onnx::StringStringEntryProto& entry = *proto.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    };
    note("location", path_.filename().string() + ".data");
    note("offset", std::to_string(data_->stream().tellp()));
    note("length", std::to_string(bytes));

    std::vector<char> chunk;
    for (size_t offset = 0; offset < bytes; offset += chunk.size()) {
      TENON_RETURN_IF_ERROR(data_->status());
      chunk.resize(std::min(kReadChunkBytes, bytes - offset));
      TENON_RETURN_IF_ERROR(stored.Read(offset, std::as_writable_bytes(std::span(chunk))));
      data_->stream().write(chunk.data(), std::ssize(chunk));
    }
    return data_->status();
  }

  const Model& model_;
  fs::path path_;
  size_t room_;  // For weights within the model's own file.
  onnx::ModelProto proto_;
  std::optional<PendingFile> data_;
  std::vector<std::string> names_;  // By value; empty until it is used.
  std::unordered_set<std::string> taken_;
  std::map<std::string, int64_t> opsets_;  // Of the main graph.
};

}  // namespace

absl::Status WriteModel(const Model& model, const fs::path& path, size_t max_embedded_bytes) {
  return Writer(model, path, max_embedded_bytes).Write();
}

}  // namespace tenon
