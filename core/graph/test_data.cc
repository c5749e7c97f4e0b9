#include "core/graph/test_data.h"

#include <fstream>
#include <map>
#include <unordered_set>
#include <utility>

#include "core/common/files.h"
#include "core/graph/op_name.h"
#include "core/graph/tensor_proto.h"
#include "core/graph/type_proto.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/unknown_field_set.h"
#include "onnx/onnx-data.pb.h"

namespace tenon {
namespace {

using google::protobuf::UnknownField;

// Field numbers in TraditionalMLData.
constexpr int kNameField = 15;
constexpr int kTensorField = 16;

absl::StatusOr<StoredValue> Decode(const onnx::TensorProto& proto) {
  TENON_ASSIGN_OR_RETURN(ConstantPtr tensor, DecodeTensor(proto));
  return StoredValue{proto.name(), StoredValue::Kind::kTensor, {std::move(tensor)}};
}

// The values are stored as a sequence of scalars, which merging joins.
absl::StatusOr<StoredValue> Decode(const onnx::MapProto& proto) {
  const bool by_name = proto.key_type() == onnx::TensorProto::STRING;
  onnx::TensorProto values;
  values.set_data_type(onnx::TensorProto::FLOAT);
  std::string raw;
  for (const onnx::TensorProto& scalar : proto.values().tensor_values()) {
    values.MergeFrom(scalar);
    raw += scalar.raw_data();
  }
  values.set_raw_data(raw);
  values.clear_dims();
  values.add_dims(by_name ? proto.string_keys_size() : proto.keys_size());
  const Dims shape = {values.dims(0)};
  StoredValue map = {proto.name(), StoredValue::Kind::kMap};
  map.tensors.push_back(
      by_name ? ConstantOfStrings(shape, {proto.string_keys().begin(), proto.string_keys().end()})
              : Constant::Of(shape, std::vector(proto.keys().begin(), proto.keys().end())));
  TENON_ASSIGN_OR_RETURN(map.tensors.emplace_back(), DecodeTensor(values));
  return map;
}

absl::StatusOr<StoredValue> Decode(const onnx::SequenceProto& proto) {
  if (proto.elem_type() == onnx::SequenceProto::MAP) {
    StoredValue maps = {proto.name(), StoredValue::Kind::kSequenceOfMaps};
    for (const onnx::MapProto& map : proto.map_values()) {
      TENON_ASSIGN_OR_RETURN(const StoredValue one, Decode(map));
      maps.tensors.insert(maps.tensors.end(), one.tensors.begin(), one.tensors.end());
    }
    return maps;
  }
  if (proto.elem_type() != onnx::SequenceProto::UNDEFINED &&
      proto.elem_type() != onnx::SequenceProto::TENSOR) {
    return NotImplemented("only sequences of dense tensors or of maps are implemented");
  }
  StoredValue value = {proto.name(), StoredValue::Kind::kSequence};
  for (const onnx::TensorProto& tensor : proto.tensor_values()) {
    TENON_ASSIGN_OR_RETURN(value.tensors.emplace_back(), DecodeTensor(tensor));
  }
  return value;
}

absl::StatusOr<StoredValue> Decode(const onnx::OptionalProto& proto) {
  StoredValue value = {.kind = StoredValue::Kind::kNothing};
  if (proto.has_tensor_value()) {
    TENON_ASSIGN_OR_RETURN(value, Decode(proto.tensor_value()));
  } else if (proto.has_sequence_value()) {
    TENON_ASSIGN_OR_RETURN(value, Decode(proto.sequence_value()));
  } else if (proto.has_sparse_tensor_value() || proto.has_map_value() ||
             proto.has_optional_value()) {
    return NotImplemented("only optional tensors and sequences are implemented");
  }
  value.name = proto.name();
  return value;
}

template <typename Proto>
absl::StatusOr<StoredValue> Parse(std::string_view bytes) {
  Proto proto;
  if (!proto.ParseFromString(bytes)) {
    return InvalidModel("is cut short, or is no ", proto.GetTypeName());
  }
  return Decode(proto);
}

absl::StatusOr<StoredValue> ReadValue(const std::filesystem::path& file, const ValueType& type) {
  TENON_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file));
  if (type.optional) return Parse<onnx::OptionalProto>(bytes);
  if (type.sequence) return Parse<onnx::SequenceProto>(bytes);
  return type.is_map() ? Parse<onnx::MapProto>(bytes) : Parse<onnx::TensorProto>(bytes);
}

absl::StatusOr<StoredValue> DecodeListEntry(const google::protobuf::UnknownFieldSet& fields) {
  absl::StatusOr<StoredValue> value = NotImplemented("only tensors are implemented in this format");
  std::string name;
  for (int i = 0; i < fields.field_count(); ++i) {
    const UnknownField& field = fields.field(i);
    if (field.type() != UnknownField::TYPE_LENGTH_DELIMITED) continue;
    if (field.number() == kNameField) name = field.length_delimited();
    if (field.number() == kTensorField) value = Parse<onnx::TensorProto>(field.length_delimited());
  }
  if (value.ok() && !name.empty()) value->name = name;
  return value;
}

absl::StatusOr<std::vector<StoredValue>> ReadValueList(const std::filesystem::path& file) {
  TENON_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file));
  if (!std::in_range<int>(bytes.size())) return InvalidModel("passes protobuf's limit of 2 GiB");
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               bytes.size());
  std::vector<StoredValue> values;
  while (input.CurrentPosition() < std::ssize(bytes)) {
    int size = 0;
    std::string message;
    google::protobuf::UnknownFieldSet fields;
    if (!input.ReadVarintSizeAsInt(&size) || !input.ReadString(&message, size) ||
        !fields.ParseFromString(message)) {
      return InvalidModel("is cut short, or is no list of TraditionalMLData");
    }
    TENON_ASSIGN_OR_RETURN(values.emplace_back(), DecodeListEntry(fields));
  }
  return values;
}

ValueInfo Outline(const onnx::ValueInfoProto& proto) {
  ValueInfo info = DecodeNameAndShape(proto);
  info.type = DecodeType(proto.type()).value_or(ValueType());
  return info;
}

// As in a Model, a Constant node counts as a weight.
void CountOperators(const onnx::GraphProto& graph, std::map<std::string, int64_t>& counts) {
  for (const onnx::NodeProto& node : graph.node()) {
    const std::string op_type = QualifiedName(node.domain(), node.op_type());
    if (op_type != "Constant") ++counts[op_type];
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) CountOperators(attribute.g(), counts);
    }
  }
}

}  // namespace

absl::StatusOr<StoredValue> ReadValueFile(const std::filesystem::path& file,
                                          const ValueType& declared) {
  absl::StatusOr<StoredValue> value = ReadValue(file, declared);
  TENON_RETURN_IF_ERROR(At(file.string(), value.status()));
  return value;
}

absl::StatusOr<std::vector<StoredValue>> ReadValueListFile(const std::filesystem::path& file) {
  absl::StatusOr<std::vector<StoredValue>> values = ReadValueList(file);
  TENON_RETURN_IF_ERROR(At(file.string(), values.status()));
  return values;
}

ModelOutline ReadModelOutline(const std::filesystem::path& model) {
  std::ifstream stream(model, std::ios::binary);
  onnx::ModelProto proto;
  if (!proto.ParseFromIstream(&stream)) return {};
  ModelOutline outline;
  for (const onnx::OperatorSetIdProto& opset : proto.opset_import()) {
    outline.opsets[std::string(CanonicalDomain(opset.domain()))] = opset.version();
  }
  std::unordered_set<std::string_view> initialized;
  for (const onnx::TensorProto& tensor : proto.graph().initializer())
    initialized.insert(tensor.name());
  for (const onnx::ValueInfoProto& input : proto.graph().input()) {
    if (!initialized.contains(input.name())) outline.inputs.push_back(Outline(input));
  }
  for (const onnx::ValueInfoProto& output : proto.graph().output()) {
    outline.outputs.push_back(Outline(output));
  }
  CountOperators(proto.graph(), outline.operators);
  if (proto.graph().node_size() == 1) outline.only_operator = proto.graph().node(0).op_type();
  return outline;
}

}  // namespace tenon
