#include "python/native/value.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "python/native/arrays.h"
#include "python/native/device.h"
#include "python/native/dlpack.h"

namespace tenon::python {
namespace {

using Shape = std::vector<int64_t>;
// The number of a CUDA device, or nothing for the host.
using Device = std::optional<int>;

// ONNX's number for a type, or anything that NumPy takes as a dtype.
DataType TypeFrom(nb::handle type) {
  int32_t number = 0;
  if (!nb::try_cast(type, number)) return ElementType(type);
  const DataType numbered{number};
  if (BitsPerElement(numbered) == 0) {
    Reject("Tenon has no tensors of " + std::string(DataTypeName(numbered)));
  }
  return numbered;
}

Value Allocate(nb::handle type, const Shape& shape, Device device) {
  if (device) return AllocateOnDevice(TypeFrom(type), shape, *device);
  return {OrtValue::Allocate(TypeFrom(type), shape)};
}

Value FromPointer(nb::handle type, const Shape& shape, uintptr_t address, Device device) {
  return {.value = OrtValue::Borrow(TypeFrom(type), shape, std::bit_cast<void*>(address),
                                    device ? Memory::kDevice : Memory::kHost),
          .device_id = device.value_or(0)};
}

// The elements of `array`, taken as another type of the same width.
Value Reinterpret(nb::handle array, nb::handle type) {
  Value result = FromArray(array);
  const OrtValue& bits = result.value;
  const DataType wanted = TypeFrom(type);
  if (bits.type() == DataType::kString) Reject("strings cannot be taken as another type");
  if (BitsPerElement(wanted) != BitsPerElement(bits.type())) {
    Reject("an array of " + std::string(DataTypeName(bits.type())) + " cannot be taken as " +
           std::string(DataTypeName(wanted)) + "; give one whose elements have the same width");
  }
  result.value = OrtValue::Borrow(wanted, bits.shape(), bits.data());
  return result;
}

}  // namespace

void DefineValue(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def(nb::init<const Value&>())
      .def("has_value", [](const Value& v) { return v.value.has_value(); })
      .def("is_tensor", [](const Value& v) { return v.value.is_tensor(); })
      .def("is_tensor_sequence", [](const Value& v) { return v.value.is_sequence(); })
      .def("element_type", [](const Value& v) { return static_cast<int>(v.value.type()); })
      .def("shape",
           [](const Value& v) { return Shape(v.value.shape().begin(), v.value.shape().end()); })
      .def("data_ptr", [](const Value& v) { return std::bit_cast<uintptr_t>(v.value.data()); })
      .def("tensor_size_in_bytes", [](const Value& v) { return v.value.byte_size(); })
      .def("numpy", &ToPython)
      .def_prop_ro("_element_name", [](const Value& v) { return DataTypeName(v.value.type()); })
      .def_prop_ro("_device",
                   [](const Value& v) {
                     const bool host = !v.value.is_tensor() || v.value.memory() == Memory::kHost;
                     return host ? Device() : v.device_id;
                   })
      .def("_copy_from", &CopyTensor)
      .def("_to_dlpack", &ToDlpack);

  using nb::literals::operator""_a;
  module.def("allocate", &Allocate, "type"_a, "shape"_a, "device"_a.none());
  module.def("from_pointer", &FromPointer, "type"_a, "shape"_a, "address"_a, "device"_a.none());
  module.def("from_array", &FromArray);
  module.def("from_dlpack", &FromDlpack);
  module.def("reinterpret", &Reinterpret);
}

}  // namespace tenon::python
