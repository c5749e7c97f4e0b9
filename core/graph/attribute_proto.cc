#include "core/graph/attribute_proto.h"

#include <string>
#include <variant>
#include <vector>

#include "core/graph/tensor_proto.h"
#include "core/graph/type_proto.h"

namespace tenon {
namespace {

using onnx::AttributeProto;

// Early exporters left the type out.
AttributeProto::AttributeType TypeOf(const AttributeProto& proto) {
  if (proto.type() != AttributeProto::UNDEFINED) return proto.type();
  if (proto.has_i()) return AttributeProto::INT;
  if (proto.has_f()) return AttributeProto::FLOAT;
  if (proto.has_s()) return AttributeProto::STRING;
  if (proto.has_t()) return AttributeProto::TENSOR;
  if (!proto.floats().empty()) return AttributeProto::FLOATS;
  if (!proto.strings().empty()) return AttributeProto::STRINGS;
  return AttributeProto::INTS;
}

}  // namespace

absl::StatusOr<Attribute> DecodeAttribute(const AttributeProto& proto, ModelFile& file) {
  switch (TypeOf(proto)) {
    case AttributeProto::INT:
      return proto.i();
    case AttributeProto::FLOAT:
      return proto.f();
    case AttributeProto::STRING:
      return proto.s();
    case AttributeProto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS:
      return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case AttributeProto::TENSOR:
      return file.Decode(proto.t());
    case AttributeProto::SPARSE_TENSOR:
      return file.Decode(proto.sparse_tensor());
    case AttributeProto::TYPE_PROTO:
      return DecodeType(proto.tp());
    default:
      return NotImplemented("attributes of type ", AttributeProto::AttributeType_Name(proto.type()),
                            " are not supported");
  }
}

absl::Status EncodeAttribute(const Attribute& attribute, AttributeProto& proto) {
  if (const auto* integer = std::get_if<int64_t>(&attribute)) {
    proto.set_type(AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* number = std::get_if<float>(&attribute)) {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(*number);
  } else if (const auto* text = std::get_if<std::string>(&attribute)) {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(*text);
  } else if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute)) {
    proto.set_type(AttributeProto::INTS);
    proto.mutable_ints()->Add(integers->begin(), integers->end());
  } else if (const auto* numbers = std::get_if<std::vector<float>>(&attribute)) {
    proto.set_type(AttributeProto::FLOATS);
    proto.mutable_floats()->Add(numbers->begin(), numbers->end());
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) {
    proto.set_type(AttributeProto::STRINGS);
    proto.mutable_strings()->Add(texts->begin(), texts->end());
  } else if (const auto* type = std::get_if<ValueType>(&attribute)) {
    proto.set_type(AttributeProto::TYPE_PROTO);
    EncodeType(*type, *proto.mutable_tp());
  } else {
    proto.set_type(AttributeProto::TENSOR);
    return EncodeTensor(*std::get<ConstantPtr>(attribute), *proto.mutable_t());
  }
  return absl::OkStatus();
}

std::vector<std::string_view> SubgraphNames(std::string_view op_type) {
  if (op_type == "If") return {"then_branch", "else_branch"};
  if (op_type == "Loop") return {"body"};
  return {};
}

absl::StatusOr<ConstantPtr> ConstantOf(const Node& node) {
  if (!node.inputs.empty() || node.outputs.size() != 1 || node.attributes.size() != 1 ||
      !node.subgraphs.empty()) {
    return InvalidModel("must have no input, one output and one attribute");
  }
  const auto& [name, attribute] = *node.attributes.begin();
  if (!name.starts_with("value") && name != "sparse_value") {
    return InvalidModel("attribute \"", name, "\" is unknown");
  }
  if (ConstantPtr constant = AsConstant(attribute)) return constant;
  return InvalidModel("attribute \"", name, "\" has the wrong type");
}

}  // namespace tenon
