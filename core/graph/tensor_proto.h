// Decoding of ONNX's tensor messages.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/common/status.h"
#include "core/graph/byte_source.h"
#include "core/graph/constant.h"
#include "onnx/onnx_pb.h"

namespace tenon {

// The most that a sparse tensor may grow to.
inline constexpr size_t kMaxDensifiedBytes = size_t{4} << 30;

// NotImplemented, with the type's name, for one that Tenon lacks.
absl::StatusOr<DataType> DecodeDataType(int32_t number);

// The bytes that a tensor's type and shape call for.
absl::StatusOr<size_t> DeclaredBytes(const onnx::TensorProto& proto);

// A tensor whose elements are in the message, as raw data or in a typed field. They are copied.
absl::StatusOr<ConstantPtr> DecodeTensor(const onnx::TensorProto& proto);

// A tensor whose raw data lies elsewhere, and stays there until it is read.
absl::StatusOr<ConstantPtr> DecodeTensor(const onnx::TensorProto& proto, const ByteSource& raw);

// The dense form of a sparse tensor, whose two parts the caller has decoded. Its zeros take no
// memory until they are read.
absl::StatusOr<ConstantPtr> Densify(const onnx::SparseTensorProto& proto, const Constant& values,
                                    const Constant& indices);

// The type and the shape, and those with the elements.
void EncodeHeader(const Constant& constant, onnx::TensorProto& proto);
absl::Status EncodeTensor(const Constant& constant, onnx::TensorProto& proto);

}  // namespace tenon
