#include "python/native/dlpack.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace tenon::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct TypeRow {
  DataType type;
  Code code;

  nb::dlpack::dtype dtype() const {
    return {static_cast<uint8_t>(code), static_cast<uint8_t>(BitsPerElement(type)), 1};
  }
};

constexpr auto kTypes = std::to_array<TypeRow>({
    {DataType::kFloat16, Code::Float},
    {DataType::kFloat32, Code::Float},
    {DataType::kFloat64, Code::Float},
    {DataType::kBFloat16, Code::Bfloat},
    {DataType::kInt8, Code::Int},
    {DataType::kInt16, Code::Int},
    {DataType::kInt32, Code::Int},
    {DataType::kInt64, Code::Int},
    {DataType::kUint8, Code::UInt},
    {DataType::kUint16, Code::UInt},
    {DataType::kUint32, Code::UInt},
    {DataType::kUint64, Code::UInt},
    {DataType::kBool, Code::Bool},
});

template <typename... Access>
bool TryImport(nb::handle source, Value& result) {
  using Array = nb::ndarray<nb::c_contig, Access...>;
  Array array;
  if (!nb::try_cast(source, array, /*convert=*/false) || !array.is_valid()) return false;

  const auto* const row = std::ranges::find(kTypes, array.dtype(), &TypeRow::dtype);
  if (row == kTypes.end()) Reject("Tenon has no tensors of this element type");
  const bool on_device = array.device_type() == nb::device::cuda::value;
  if (!on_device && array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value) {
    Reject("the tensor is neither on the CPU nor on a CUDA device; move it to one of them");
  }
  const std::span<const int64_t> shape(array.shape_ptr(), array.ndim());
  void* const data = const_cast<void*>(static_cast<const void*>(array.data()));
  result = {OrtValue::Borrow(row->type, shape, data, on_device ? Memory::kDevice : Memory::kHost),
            Hold(array), on_device ? array.device_id() : 0, !Array::ReadOnly};
  return true;
}

template <typename... Access>
nb::object Export(const Value& value) {
  const OrtValue& tensor = value.value;
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const int device =
      tensor.memory() == Memory::kHost ? nb::device::cpu::value : nb::device::cuda::value;
  return nb::cast(nb::ndarray<nb::array_api, Access...>(
      tensor.data(), shape.size(), shape.data(), Hold(value), nullptr,
      std::ranges::find(kTypes, tensor.type(), &TypeRow::type)->dtype(), device, value.device_id));
}

}  // namespace

Value FromDlpack(nb::handle source) {
  Value value;
  if (!TryImport(source, value) && !TryImport<nb::ro>(source, value)) {
    Reject(std::string("cannot share this ") + nb::inst_name(source).c_str() +
           " through DLPack; it must be a contiguous tensor that needs no gradient");
  }
  return value;
}

nb::object ToDlpack(const Value& value) {
  return value.writable ? Export(value) : Export<nb::ro>(value);
}

}  // namespace tenon::python
