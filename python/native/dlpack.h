// Tensors shared with other libraries through DLPack, without a copy.
#pragma once

#include "python/native/value.h"

namespace tenon::python {

// `source` has a __dlpack__ method, or is the capsule that one returned. It must be dense.
Value FromDlpack(nb::handle source);

// An object with the methods __dlpack__ and __dlpack_device__.
nb::object ToDlpack(const Value& value);

}  // namespace tenon::python
