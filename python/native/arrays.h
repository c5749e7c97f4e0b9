// Between NumPy's arrays and values. Elements are shared wherever their layout allows.
#pragma once

#include "python/native/value.h"
#include "tenon/model_info.h"

namespace tenon::python {

// Must precede the functions below.
void ImportNumpy();

nb::object NumpyType(DataType type);

// The element type that NumPy makes of `dtype`. Throws if Tenon lacks it.
DataType ElementType(nb::handle dtype);

// An array's elements, in a copy only if they are not dense, aligned and in native byte order.
Value FromArray(nb::handle array);

// What the caller gave for `input`: an array or a Value of the input's type, anything else that
// NumPy can convert to that type without loss, a list of those for a sequence, or None.
Value FromFeed(nb::handle feed, const ValueInfo& input);

// An array, a list of arrays or None. It shares the elements of a value on the host.
nb::object ToPython(Value value);

}  // namespace tenon::python
