// Declared types and shapes, to and from ONNX's messages.
#pragma once

#include "core/common/status.h"
#include "onnx/onnx_pb.h"
#include "tenon/data_type.h"
#include "tenon/model_info.h"

namespace tenon {

// What the message leaves out is undefined in the result. Maps, nested sequences and element types
// that Tenon lacks are NotImplemented.
absl::StatusOr<ValueType> DecodeType(const onnx::TypeProto& proto);

// The name and the shape. The type is left to the caller.
ValueInfo DecodeNameAndShape(const onnx::ValueInfoProto& proto);

// Returns the innermost part, which can take a shape.
onnx::TypeProto::Tensor& EncodeType(const ValueType& type, onnx::TypeProto& proto);

void EncodeValueInfo(const ValueInfo& info, onnx::ValueInfoProto& proto);

}  // namespace tenon
