// Tensors on a CUDA device that belong to no session, which the public API cannot make or read.
// The GIL must be held.
#pragma once

#include "python/native/value.h"

namespace tenon::python {

// Whether the CUDA provider's library loads. It does not look for a device, since that would
// leave CUDA unusable in a forked child.
bool HasCudaProvider();

Value AllocateOnDevice(DataType type, ShapeView shape, int device_id);

// Between any two memories. Throws unless the types and shapes agree and `to` is writable.
void CopyTensor(const Value& to, const Value& from);

// Waits for what has been queued on the default stream of the value's device, if it has one.
void WaitForProducer(const Value& value);

}  // namespace tenon::python
