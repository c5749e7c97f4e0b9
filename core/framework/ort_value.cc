#include "core/framework/ort_value.h"

#include <algorithm>
#include <array>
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
  Tensor tensor;  // A sequence or a map uses only the type.
  Memory memory = Memory::kHost;
  Storage owner;
  std::shared_ptr<ElementStore> store;  // Set for a sequence.
  size_t length = 0;
  std::array<OrtValue, 2> entries;  // Set for a map: its keys and its values.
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

const OrtValueAccess::Impl& MapOrThrow(const OrtValue& value) {
  if (!value.is_map()) ThrowIfError(InvalidArgument("the value is not a map"));
  return OrtValueAccess::Of(value);
}

void RefuseStrings(DataType type) {
  if (type == DataType::kString)
    ThrowIfError(InvalidArgument("a tensor of strings must be made from its strings"));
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

absl::StatusOr<OrtValue> MakeStrings(const Dims& shape,
                                     absl::FunctionRef<std::string_view(int64_t)> element,
                                     HostAllocator allocate) {
  TENON_ASSIGN_OR_RETURN(OrtValue texts, AllocateTensor(DataType::kString, shape, allocate));
  const Tensor tensor = TensorOf(texts);
  const int64_t count = tensor.size();
  size_t bytes = 0;
  for (int64_t i = 0; i < count; ++i) bytes += Text::RecordBytes(element(i));
  TENON_ASSIGN_OR_RETURN(Storage records, allocate(bytes));
  auto* cursor = static_cast<char*>(records.get());
  for (int64_t i = 0; i < count; ++i) tensor.as<Text>()[i] = Text::Write(element(i), cursor);
  return WrapTensor(
      tensor, std::make_shared<std::pair<OrtValue, Storage>>(std::move(texts), std::move(records)));
}

absl::StatusOr<OrtValue> Clone(const OrtValue& tensor, HostAllocator allocate) {
  const Tensor& from = TensorOf(tensor);
  TENON_ASSIGN_OR_RETURN(OrtValue clone, AllocateTensor(from.type, from.shape, allocate));
  if (from.size() > 0) std::memcpy(clone.data(), from.data, from.byte_size());
  return clone;
}

absl::StatusOr<OrtValue> Detach(const OrtValue& value, HostAllocator allocate) {
  if (!value.has_value()) return value;
  if (value.is_tensor()) {
    const Tensor& tensor = TensorOf(value);
    if (tensor.type != DataType::kString) return Clone(value, allocate);
    return MakeStrings(
        tensor.shape, [&](int64_t i) { return tensor.as<Text>()[i].view(); }, allocate);
  }
  std::vector<OrtValue> parts;
  for (const OrtValue& part :
       value.is_map() ? std::span(OrtValueAccess::Of(value).entries) : value.elements()) {
    TENON_ASSIGN_OR_RETURN(parts.emplace_back(), Detach(part, allocate));
  }
  return value.is_map() ? MakeMap(parts[0], parts[1])
                        : MakeSequence(value.type(), std::move(parts));
}

OrtValue MakeMap(OrtValue keys, OrtValue values) {
  return OrtValueAccess::Make(
      {.tensor = {values.type()}, .entries = {std::move(keys), std::move(values)}});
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
  RefuseStrings(type);
  return ValueOrThrow(AllocateTensor(type, Dims(shape)));
}

OrtValue OrtValue::Borrow(DataType type, ShapeView shape, void* data, Memory memory,
                          std::shared_ptr<void> owner) {
  RefuseStrings(type);
  const Dims dims(shape);
  if (ValueOrThrow(ByteSize(type, dims)) > 0) {
    if (data == nullptr) ThrowIfError(InvalidArgument("a tensor of shape ", dims, " needs data"));
    if (reinterpret_cast<uintptr_t>(data) % (BitsPerElement(type) / 8) != 0) {
      ThrowIfError(InvalidArgument("the data is not aligned for ", type));
    }
  }
  return WrapTensor(Tensor::Dense(type, dims, data), std::move(owner), memory);
}

OrtValue OrtValue::Strings(ShapeView shape, const std::vector<std::string>& elements) {
  const Dims dims(shape);
  if (ValueOrThrow(ByteSize(DataType::kString, dims)) != elements.size() * sizeof(Text)) {
    ThrowIfError(InvalidArgument(elements.size(), " strings do not fill shape ", dims));
  }
  return ValueOrThrow(
      MakeStrings(dims, [&](int64_t i) -> std::string_view { return elements[i]; }));
}

OrtValue OrtValue::Map(OrtValue keys, OrtValue values) {
  keys.CheckHostTensorOf(keys.type());
  values.CheckHostTensorOf(values.type());
  if (keys.shape().size() != 1 || !std::ranges::equal(keys.shape(), values.shape())) {
    ThrowIfError(InvalidArgument("a map needs two vectors of one length, not ",
                                 ToString(keys.shape()), " and ", ToString(values.shape())));
  }
  return MakeMap(std::move(keys), std::move(values));
}

OrtValue OrtValue::Sequence(DataType type, std::vector<OrtValue> elements) {
  for (const OrtValue& element : elements) {
    (elements[0].is_map() ? element.map_values() : element).CheckHostTensorOf(type);
  }
  return MakeSequence(type, std::move(elements));
}

bool OrtValue::is_tensor() const { return impl_ && !impl_->store && !is_map(); }
bool OrtValue::is_sequence() const { return impl_ && impl_->store; }
bool OrtValue::is_map() const { return impl_ && impl_->entries[0].has_value(); }
DataType OrtValue::type() const { return impl_ ? impl_->tensor.type : DataType::kUndefined; }
std::span<const int64_t> OrtValue::shape() const { return TensorOrThrow(*this).tensor.shape; }
size_t OrtValue::byte_size() const { return TensorOrThrow(*this).tensor.byte_size(); }
Memory OrtValue::memory() const { return TensorOrThrow(*this).memory; }
void* OrtValue::data() const { return TensorOrThrow(*this).tensor.data; }

const OrtValue& OrtValue::map_keys() const { return MapOrThrow(*this).entries[0]; }
const OrtValue& OrtValue::map_values() const { return MapOrThrow(*this).entries[1]; }

std::vector<std::string_view> OrtValue::strings() const {
  CheckHostTensorOf(DataType::kString);
  std::vector<std::string_view> views(impl_->tensor.size());
  std::ranges::transform(TextsOf(impl_->tensor), views.begin(), &Text::view);
  return views;
}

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
