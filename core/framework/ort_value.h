// OrtValue for the inside of the runtime, where failures are statuses.
#pragma once

#include <vector>

#include "core/common/status.h"
#include "core/common/tensor.h"
#include "core/framework/allocator.h"
#include "tenon/ort_value.h"

namespace tenon {

// A host tensor that owns its elements, which start uninitialised.
absl::StatusOr<OrtValue> AllocateTensor(DataType type, const Dims& shape,
                                        HostAllocator allocate = AllocateHost);

// A value over a dense tensor. Without an `owner`, it is only lent.
OrtValue WrapTensor(const Tensor& tensor, Storage owner = nullptr, Memory memory = Memory::kHost);

// `value` must be a tensor.
const Tensor& TensorOf(const OrtValue& value);

// The same, but without an address unless the host can read it.
Tensor OutlineOf(const OrtValue& value);

// A copy of a host value that shares nothing with it.
absl::StatusOr<OrtValue> Clone(const OrtValue& value, HostAllocator allocate = AllocateHost);

// `elements` must be host tensors of that type.
OrtValue MakeSequence(DataType type, std::vector<OrtValue> elements);

// `sequence` with one more tensor at its end; `sequence` itself is unchanged. Takes amortised
// constant time when nothing has been appended to it before, as in a loop that builds a list.
OrtValue Append(const OrtValue& sequence, OrtValue tensor);

}  // namespace tenon
