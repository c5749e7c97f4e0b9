#pragma once

#include <optional>

#include "core/common/tiny_types.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// Cast and CastLike; a kernel needs only the types of input 0 and of the output.
//
// Integers wrap into narrower integers, and all but zero is true. ONNX leaves open what becomes of
// a float that no integer of the type can hold: here it saturates, and NaN gives zero.
class CastOp : public Op {
 public:
  explicit CastOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  const TinyRounding& rounding() const { return rounding_; }

 private:
  TinyRounding rounding_;
  std::optional<DataType> to_;  // CastLike has none.
};

}  // namespace tenon
