#include "core/graph/type_proto.h"

#include "core/graph/tensor_proto.h"

namespace tenon {
namespace {

// Steps through an optional and then a sequence, noting each in `type`.
const onnx::TypeProto& Unwrap(const onnx::TypeProto& proto, ValueType& type) {
  type.optional = proto.has_optional_type();
  const onnx::TypeProto& held = type.optional ? proto.optional_type().elem_type() : proto;
  type.sequence = held.has_sequence_type();
  return type.sequence ? held.sequence_type().elem_type() : held;
}

}  // namespace

absl::StatusOr<ValueType> DecodeType(const onnx::TypeProto& proto) {
  ValueType type;
  const onnx::TypeProto& inner = Unwrap(proto, type);
  switch (inner.value_case()) {
    case onnx::TypeProto::VALUE_NOT_SET:
    case onnx::TypeProto::kTensorType:
      break;
    case onnx::TypeProto::kMapType: {
      const onnx::TypeProto::Map& map = inner.map_type();
      if (!map.value_type().has_tensor_type()) return NotImplemented("a map may hold only scalars");
      TENON_ASSIGN_OR_RETURN(type.key, DecodeDataType(map.key_type()));
      TENON_ASSIGN_OR_RETURN(type.element,
                             DecodeDataType(map.value_type().tensor_type().elem_type()));
      return type;
    }
    case onnx::TypeProto::kSequenceType:
    case onnx::TypeProto::kOptionalType:
      return NotImplemented("nested sequences and optionals are not supported");
    default:
      return NotImplemented("sparse and opaque values are not supported");
  }
  if (inner.tensor_type().elem_type() == onnx::TensorProto::UNDEFINED) return ValueType();
  TENON_ASSIGN_OR_RETURN(type.element, DecodeDataType(inner.tensor_type().elem_type()));
  return type;
}

ValueInfo DecodeNameAndShape(const onnx::ValueInfoProto& proto) {
  ValueInfo info = {.name = proto.name()};
  ValueType wrappers;
  const onnx::TypeProto::Tensor& tensor = Unwrap(proto.type(), wrappers).tensor_type();
  if (!tensor.has_shape()) return info;
  info.shape.emplace();
  for (const onnx::TensorShapeProto::Dimension& dim : tensor.shape().dim()) {
    Dimension dimension = {.name = dim.dim_param(), .denotation = dim.denotation()};
    // Some exporters write -1 for a free dimension.
    if (dim.has_dim_value() && dim.dim_value() >= 0) dimension.size = dim.dim_value();
    info.shape->push_back(std::move(dimension));
  }
  return info;
}

onnx::TypeProto::Tensor& EncodeType(const ValueType& type, onnx::TypeProto& proto) {
  onnx::TypeProto* inner = &proto;
  if (type.optional) inner = inner->mutable_optional_type()->mutable_elem_type();
  if (type.sequence) inner = inner->mutable_sequence_type()->mutable_elem_type();
  if (type.is_map()) {
    inner->mutable_map_type()->set_key_type(static_cast<int32_t>(type.key));
    inner = inner->mutable_map_type()->mutable_value_type();
  }
  inner->mutable_tensor_type()->set_elem_type(static_cast<int32_t>(type.element));
  return *inner->mutable_tensor_type();
}

void EncodeValueInfo(const ValueInfo& info, onnx::ValueInfoProto& proto) {
  proto.set_name(info.name);
  onnx::TypeProto::Tensor& tensor = EncodeType(info.type, *proto.mutable_type());
  if (!info.shape) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const Dimension& dimension : *info.shape) {
    onnx::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (!dimension.name.empty()) dim.set_dim_param(dimension.name);
    if (dimension.size) dim.set_dim_value(*dimension.size);
    if (!dimension.denotation.empty()) dim.set_denotation(dimension.denotation);
  }
}

}  // namespace tenon
