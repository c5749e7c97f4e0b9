#include "core/graph/function_body.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "core/graph/attribute_proto.h"
#include "core/graph/inline_function.h"
#include "core/graph/type_proto.h"
#include "onnx/defs/parser.h"
#include "onnx/defs/schema.h"

namespace tenon {
namespace {

const onnx::OpSchema* SchemaOf(const Node& node) {
  const size_t dot = node.op_type.rfind('.');
  const std::string domain = dot == std::string::npos ? "" : node.op_type.substr(0, dot);
  return onnx::OpSchemaRegistry::Schema(node.op_type.substr(dot + 1), node.opset, domain);
}

// Some builders look at which inputs and outputs have names.
absl::StatusOr<onnx::NodeProto> Encode(const Node& node) {
  onnx::NodeProto proto;
  for (const ValueId id : node.inputs) proto.add_input(id == kOmitted ? "" : absl::StrCat(id));
  for (const ValueId id : node.outputs) proto.add_output(id == kOmitted ? "" : absl::StrCat(id));
  for (const auto& [name, value] : node.attributes) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    TENON_RETURN_IF_ERROR(EncodeAttribute(value, attribute));
  }
  return proto;
}

// With a shape where that is sure: a constant's, or one that feeds are checked against.
onnx::TypeProto TypeOf(const Model& model, ValueId id) {
  if (id == kOmitted) return {};
  ValueInfo info = {.type = model.values[id].type};
  if (const auto input = std::ranges::find(model.graph.inputs, id);
      input != model.graph.inputs.end()) {
    info.shape = model.inputs[input - model.graph.inputs.begin()].shape;
  } else if (const ConstantPtr& constant = model.values[id].constant) {
    info.shape.emplace();
    for (const int64_t size : constant->shape()) info.shape->push_back({size});
  }
  onnx::ValueInfoProto proto;
  EncodeValueInfo(info, proto);
  return proto.type();
}

absl::StatusOr<onnx::FunctionProto> BuildBody(const Model& model, const Node& node,
                                              const onnx::OpSchema& schema, onnx::NodeProto& call) {
  call.set_op_type(schema.Name());
  schema.Verify(call);
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_name() && !node.attributes.contains(name)) {
      *call.add_attribute() = attribute.default_value;
    }
  }
  // All of a schema's bodies mean the same, and it may have none as old as the node.
  if (schema.HasFunction()) return *schema.GetFunction();

  std::vector<onnx::TypeProto> types(node.inputs.size());
  std::ranges::transform(node.inputs, types.begin(), [&](ValueId id) { return TypeOf(model, id); });
  onnx::FunctionProto body;
  if (!schema.BuildContextDependentFunction(
          onnx::FunctionBodyBuildContextImpl(call, types), body,
          schema.context_dependent_function_opset_versions().back())) {
    return NotImplemented(
        "ONNX cannot define it for these types and attributes, or without the shapes of its "
        "weights");
  }
  return body;
}

}  // namespace

bool HasStandardBody(const Node& node) {
  const onnx::OpSchema* const schema = SchemaOf(node);
  return schema != nullptr && node.subgraphs.empty() &&
         (schema->HasFunction() || schema->HasContextDependentFunction());
}

absl::StatusOr<std::vector<Node>> InlineStandardBody(Model& model, const Node& node) {
  TENON_ASSIGN_OR_RETURN(onnx::NodeProto call, Encode(node));
  absl::StatusOr<onnx::FunctionProto> body;
  try {
    body = BuildBody(model, node, *SchemaOf(node), call);
  } catch (const std::logic_error& error) {
    return InvalidModel(error.what());
  } catch (const std::runtime_error& error) {
    return InvalidModel(error.what());
  }
  TENON_RETURN_IF_ERROR(body.status());
  return InlineFunction(model, *body, call, node);
}

absl::StatusOr<std::vector<Node>> InlineText(Model& model, const Node& node,
                                             std::string_view statements) {
  onnx::FunctionProto body;
  const std::string text =
      absl::StrCat(R"(<opset_import: ["" : 23, "tenon" : 1, "com.microsoft" : 1]> f () => () {)",
                   statements, "}");
  if (const auto parsed = onnx::OnnxParser::Parse(body, text.c_str()); !parsed.IsOK()) {
    return absl::InternalError(parsed.ErrorMessage());
  }
  onnx::NodeProto call;
  for (size_t i = 0; i < node.inputs.size(); ++i) body.add_input(absl::StrCat("x", i));
  for (size_t i = 0; i < node.outputs.size(); ++i) body.add_output(absl::StrCat("y", i));
  for (size_t i = 0; i < node.inputs.size(); ++i) call.add_input();
  for (size_t i = 0; i < node.outputs.size(); ++i) call.add_output();
  return InlineFunction(model, body, call, node);
}

}  // namespace tenon
