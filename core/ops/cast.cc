#include "core/ops/cast.h"

#include <utility>

#include "core/ops/registry.h"
#include "core/ops/type_class.h"

namespace tenon {

CastOp::CastOp(NodeReader& node) : Op({.shape_inputs = {1}, .in_place_inputs = {0}}) {
  if (node.has_input(1)) return;
  const auto to = node.Require<int64_t>("to");
  to_ = static_cast<DataType>(to);
  if (!std::in_range<int32_t>(to) || BitsPerElement(*to_) == 0) {
    node.Fail(NotImplemented("cannot cast to element type ", to, ", which is unsupported"));
  }
}

absl::Status CastOp::InferTypes(std::span<const ValueType> inputs,
                                std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 0, TypeClass::kAny));
  outputs[0] = {to_ ? *to_ : inputs[1].element};
  return ExpectTypeClass(inputs, 1, TypeClass::kAny);
}

absl::Status CastOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  return absl::OkStatus();
}

std::span<const OpRow> CastOps() {
  static constexpr OpRow kRows[] = {
      {"Cast", {1, 1}, {1, 1}, New<CastOp>},
      {"CastLike", {2, 2}, {1, 1}, New<CastOp>},
  };
  return kRows;
}

}  // namespace tenon
