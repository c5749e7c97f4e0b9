#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "tenon/error.h"
#include "tenon/ort_value.h"

namespace tenon::python {

namespace nb = nanobind;

// An OrtValue as Python holds it. The owner of borrowed elements is kept beside the value rather
// than in it, so that the runtime never has to take the GIL to let go of one.
struct Value {
  OrtValue value;
  nb::object owner;
  int device_id = 0;
  bool writable = true;
};

// A Python object that keeps `held` alive.
template <typename T>
nb::capsule Hold(T held) {
  return {new T(std::move(held)), [](void* pointer) noexcept { delete static_cast<T*>(pointer); }};
}

[[noreturn]] inline void Reject(const std::string& message) {
  throw Error(ErrorCode::kInvalidArgument, message);
}

// Adds the class Value, and the element types that it knows.
void DefineValue(nb::module_& module);

}  // namespace tenon::python
