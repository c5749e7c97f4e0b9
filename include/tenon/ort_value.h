#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "tenon/data_type.h"

namespace tenon {

// Where a tensor's elements are: in ordinary memory, or on the session's accelerator.
enum class Memory { kHost, kDevice };

// Dimensions as an argument: a vector, a span or a braced list.
struct ShapeView : std::span<const int64_t> {
  using std::span<const int64_t>::span;
  ShapeView(std::span<const int64_t> dims) : span(dims) {}
  ShapeView(std::initializer_list<int64_t> dims) : span(dims.begin(), dims.size()) {}
};

// A tensor (dense, row-major), a sequence of tensors, or nothing, which is also an empty optional.
// An optional that holds something is that thing. Copies are cheap and share their elements.
class OrtValue {
 public:
  OrtValue() = default;

  // A host tensor that owns its elements, which start uninitialised.
  static OrtValue Allocate(DataType type, ShapeView shape);

  // A tensor over the caller's elements, which must be aligned for their type. `owner` is kept
  // while any copy of the value lives; without one, `data` must outlive them all.
  static OrtValue Borrow(DataType type, ShapeView shape, void* data, Memory memory = Memory::kHost,
                         std::shared_ptr<void> owner = nullptr);

  // A sequence of host tensors, all of the given type.
  static OrtValue Sequence(DataType type, std::vector<OrtValue> elements);

  bool has_value() const { return impl_ != nullptr; }
  bool is_tensor() const;
  bool is_sequence() const;
  DataType type() const;

  // For tensors; these throw on anything else.
  std::span<const int64_t> shape() const;
  size_t byte_size() const;
  Memory memory() const;
  void* data() const;

  // The elements of a host tensor. Throws unless T is its element type.
  template <typename T>
  std::span<T> values() const {
    CheckHostTensorOf(kDataTypeOf<std::remove_const_t<T>>);
    return {static_cast<T*>(data()), byte_size() / sizeof(T)};
  }

  // The tensors of a sequence; throws on anything else.
  std::span<const OrtValue> elements() const;

 private:
  friend struct OrtValueAccess;
  struct Impl;

  void CheckHostTensorOf(DataType wanted) const;

  std::shared_ptr<const Impl> impl_;
};

}  // namespace tenon
