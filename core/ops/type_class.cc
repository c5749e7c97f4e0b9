#include "core/ops/type_class.h"

#include "core/common/tiny_types.h"
#include "core/ops/op.h"

namespace tenon {

absl::Status ExpectTypeClass(std::span<const ValueType> inputs, size_t position, TypeClass types) {
  using enum DataType;
  if (position >= inputs.size()) return absl::OkStatus();
  switch (types) {
    case TypeClass::kFloat:
      return ExpectTensorOf(inputs, position, {kFloat32, kFloat64, kFloat16, kBFloat16});
    case TypeClass::kInteger:
      return ExpectTensorOf(inputs, position,
                            {kInt8, kInt16, kInt32, kInt64, kUint8, kUint16, kUint32, kUint64});
    case TypeClass::kBool:
      return ExpectTensorOf(inputs, position, {kBool});
    case TypeClass::kNumber:
      if (inputs[position].element == kBool) {
        return InvalidModel("input ", position, " is bool but must hold numbers");
      }
      [[fallthrough]];
    case TypeClass::kNumberOrBool:
      if (inputs[position].element == kString) {
        return InvalidModel("input ", position, " holds strings but must hold numbers");
      }
      [[fallthrough]];
    case TypeClass::kComparable:
      if (IsTiny(inputs[position].element)) {
        return InvalidModel("input ", position, " is ", inputs[position],
                            ", which must be cast first");
      }
      break;
    case TypeClass::kAny:
      break;
  }
  return ExpectTensorOf(inputs, position, {inputs[position].element});
}

}  // namespace tenon
