#include "core/ops/cast.h"

#include <utility>

#include "core/ops/registry.h"
#include "core/ops/type_class.h"

namespace tenon {
namespace {

class BitCastOp final : public CastOp {
 public:
  using CastOp::CastOp;

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    TENON_RETURN_IF_ERROR(CastOp::InferTypes(inputs, outputs));
    if (StoredBits(inputs[0].element) == StoredBits(outputs[0].element)) return absl::OkStatus();
    return InvalidModel(inputs[0], " and ", outputs[0], " differ in width");
  }
};

}  // namespace

CastOp::CastOp(NodeReader& node)
    : Op({.shape_inputs = {1}, .in_place_inputs = {0}, .elementwise = true}) {
  using enum TinyRounding::Power;
  rounding_ = {node.Flag("saturate", true),
               node.Choice<TinyRounding::Power>(
                   "round_mode", "up", {{"up", kUp}, {"down", kDown}, {"nearest", kNearest}})};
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
  if (inputs[0].element == DataType::kString || outputs[0].element == DataType::kString) {
    return InvalidModel("strings have no bits to cast");
  }
  return ExpectTypeClass(inputs, 1, TypeClass::kAny);
}

absl::Status CastOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  outputs[0] = inputs[0].shape;
  return absl::OkStatus();
}

std::span<const OpRow> CastOps() {
  static constexpr OpRow kRows[] = {
      {"BitCast", {1, 1}, {1, 1}, New<BitCastOp>},
      {"Cast", {1, 1}, {1, 1}, New<CastOp>},
      {"CastLike", {2, 2}, {1, 1}, New<CastOp>},
  };
  return kRows;
}

}  // namespace tenon
