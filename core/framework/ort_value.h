// OrtValue for the inside of the runtime, where failures are statuses.
#pragma once

#include <vector>

#include "core/common/status.h"
#include "core/common/tensor.h"
#include "core/common/text.h"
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

inline std::span<const Text> TextsOf(const Tensor& strings) {
  return {strings.as<Text>(), static_cast<size_t>(strings.size())};
}

// A tensor that owns its strings. `element` is called twice with each position.
absl::StatusOr<OrtValue> MakeStrings(const Dims& shape,
                                     absl::FunctionRef<std::string_view(int64_t)> element,
                                     HostAllocator allocate = AllocateHost);

// A copy of a host tensor for use within a request. Strings still point where they did.
absl::StatusOr<OrtValue> Clone(const OrtValue& tensor, HostAllocator allocate = AllocateHost);
// A copy of any host value that shares nothing with it.
absl::StatusOr<OrtValue> Detach(const OrtValue& value, HostAllocator allocate = AllocateHost);

OrtValue MakeMap(OrtValue keys, OrtValue values);

// `elements` must be host tensors or maps of that type.
OrtValue MakeSequence(DataType type, std::vector<OrtValue> elements);

// `sequence` with one more tensor at its end; `sequence` itself is unchanged. Takes amortised
// constant time when nothing has been appended to it before, as in a loop that builds a list.
OrtValue Append(const OrtValue& sequence, OrtValue tensor);

}  // namespace tenon
