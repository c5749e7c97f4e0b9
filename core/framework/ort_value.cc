#include "core/framework/ort_value.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

namespace tenon {
namespace {

// Room for the elements of sequences that are prefixes of one another. A slot is written once, by
// whoever claims it, so the shorter sequences never see a change.
struct ElementStore {
  ElementStore(std::vector<OrtValue> elements, size_t capacity)
      : claimed(elements.size()), slots(std::move(elements)) {
    slots.resize(capacity);
  }

  std::atomic<size_t> claimed;
  std::vector<OrtValue> slots;
};

}  // namespace

struct OrtValue::Impl {
  Tensor tensor;  // A sequence uses only the type.
  Memory memory = Memory::kHost;
  Storage owner;
  std::shared_ptr<ElementStore> store;  // Set for a sequence.
  size_t length = 0;
};

struct OrtValueAccess {
  using Impl = OrtValue::Impl;

  static const Impl& Of(const OrtValue& value) { return *value.impl_; }

  static OrtValue Make(Impl impl) {
    OrtValue value;
    value.impl_ = std::make_shared<const Impl>(std::move(impl));
    return value;
  }
};

namespace {

OrtValue SequenceOver(DataType type, std::shared_ptr<ElementStore> store, size_t length) {
  return OrtValueAccess::Make({.tensor = {type}, .store = std::move(store), .length = length});
}

const OrtValueAccess::Impl& TensorOrThrow(const OrtValue& value) {
  if (!value.is_tensor()) ThrowIfError(InvalidArgument("the value is not a tensor"));
  return OrtValueAccess::Of(value);
}

}  // namespace

absl::StatusOr<OrtValue> AllocateTensor(DataType type, const Dims& shape, HostAllocator allocate) {
  TENON_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(type, shape));
  TENON_ASSIGN_OR_RETURN(Storage storage, allocate(bytes));
  const Tensor tensor = Tensor::Dense(type, shape, storage.get());
  return WrapTensor(tensor, std::move(storage));
}

OrtValue WrapTensor(const Tensor& tensor, Storage owner, Memory memory) {
  return OrtValueAccess::Make({.tensor = tensor, .memory = memory, .owner = std::move(owner)});
}

const Tensor& TensorOf(const OrtValue& value) { return OrtValueAccess::Of(value).tensor; }

Tensor OutlineOf(const OrtValue& value) {
  Tensor tensor = TensorOf(value);
  if (value.memory() != Memory::kHost) tensor.data = nullptr;
  return tensor;
}

absl::StatusOr<OrtValue> Clone(const OrtValue& value, HostAllocator allocate) {
  if (!value.has_value()) return value;
  if (value.is_sequence()) {
    std::vector<OrtValue> elements;
    for (const OrtValue& element : value.elements()) {
      TENON_ASSIGN_OR_RETURN(elements.emplace_back(), Clone(element, allocate));
    }
    return MakeSequence(value.type(), std::move(elements));
  }
  const Tensor& tensor = TensorOf(value);
  TENON_ASSIGN_OR_RETURN(OrtValue clone, AllocateTensor(tensor.type, tensor.shape, allocate));
  if (tensor.size() > 0) std::memcpy(clone.data(), tensor.data, tensor.byte_size());
  return clone;
}

OrtValue MakeSequence(DataType type, std::vector<OrtValue> elements) {
  const size_t length = elements.size();
  return SequenceOver(type, std::make_shared<ElementStore>(std::move(elements), length), length);
}

OrtValue Append(const OrtValue& sequence, OrtValue tensor) {
  std::shared_ptr<ElementStore> store = OrtValueAccess::Of(sequence).store;
  const std::span<const OrtValue> elements = sequence.elements();
  const size_t length = elements.size();
  size_t unclaimed = length;
  if (length == store->slots.size() ||
      !store->claimed.compare_exchange_strong(unclaimed, length + 1)) {
    store = std::make_shared<ElementStore>(std::vector(elements.begin(), elements.end()),
                                           std::max<size_t>(4, 2 * length));
    ++store->claimed;
  }
  store->slots[length] = std::move(tensor);
  return SequenceOver(sequence.type(), std::move(store), length + 1);
}

OrtValue OrtValue::Allocate(DataType type, ShapeView shape) {
  return ValueOrThrow(AllocateTensor(type, Dims(shape)));
}

OrtValue OrtValue::Borrow(DataType type, ShapeView shape, void* data, Memory memory,
                          std::shared_ptr<void> owner) {
  const Dims dims(shape);
  if (ValueOrThrow(ByteSize(type, dims)) > 0) {
    if (data == nullptr) ThrowIfError(InvalidArgument("a tensor of shape ", dims, " needs data"));
    if (reinterpret_cast<uintptr_t>(data) % (BitsPerElement(type) / 8) != 0) {
      ThrowIfError(InvalidArgument("the data is not aligned for ", type));
    }
  }
  return WrapTensor(Tensor::Dense(type, dims, data), std::move(owner), memory);
}

OrtValue OrtValue::Sequence(DataType type, std::vector<OrtValue> elements) {
  for (const OrtValue& element : elements) element.CheckHostTensorOf(type);
  return MakeSequence(type, std::move(elements));
}

bool OrtValue::is_tensor() const { return impl_ && !impl_->store; }
bool OrtValue::is_sequence() const { return impl_ && impl_->store; }
DataType OrtValue::type() const { return impl_ ? impl_->tensor.type : DataType::kUndefined; }
std::span<const int64_t> OrtValue::shape() const { return TensorOrThrow(*this).tensor.shape; }
size_t OrtValue::byte_size() const { return TensorOrThrow(*this).tensor.byte_size(); }
Memory OrtValue::memory() const { return TensorOrThrow(*this).memory; }
void* OrtValue::data() const { return TensorOrThrow(*this).tensor.data; }

std::span<const OrtValue> OrtValue::elements() const {
  if (!is_sequence()) ThrowIfError(InvalidArgument("the value is not a sequence"));
  return {impl_->store->slots.data(), impl_->length};
}

void OrtValue::CheckHostTensorOf(DataType wanted) const {
  if (memory() != Memory::kHost) ThrowIfError(InvalidArgument("the tensor is on the device"));
  if (type() != wanted)
    ThrowIfError(InvalidArgument("the tensor holds ", type(), ", not ", wanted));
}

}  // namespace tenon
