#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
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

// A tensor (dense, row-major), a map, a sequence of either, or nothing, which is also an empty
// optional. An optional that holds something is that thing. Copies are cheap and share their
// elements.
class OrtValue {
 public:
  OrtValue() = default;

  // A host tensor that owns its elements, which start uninitialised.
  static OrtValue Allocate(DataType type, ShapeView shape);

  // A tensor over the caller's elements, which must be aligned for their type. `owner` is kept
  // while any copy of the value lives; without one, `data` must outlive them all.
  static OrtValue Borrow(DataType type, ShapeView shape, void* data, Memory memory = Memory::kHost,
                         std::shared_ptr<void> owner = nullptr);

  // The only way to make a tensor of strings. It copies them.
  static OrtValue Strings(ShapeView shape, const std::vector<std::string>& elements);

  // Of two host vectors of one length. The keys are strings or integers.
  static OrtValue Map(OrtValue keys, OrtValue values);

  // A sequence of host tensors or of maps, whose elements are all of the given type.
  static OrtValue Sequence(DataType type, std::vector<OrtValue> elements);

  bool has_value() const { return impl_ != nullptr; }
  bool is_tensor() const;
  bool is_sequence() const;
  bool is_map() const;
  DataType type() const;  // Of the elements; of a map, its values'.

  // For tensors; these throw on anything else.
  std::span<const int64_t> shape() const;
  size_t byte_size() const;
  Memory memory() const;
  void* data() const;  // That of strings is opaque, and must not be written.

  // The elements of a host tensor. Throws unless T is its element type.
  template <typename T>
  std::span<T> values() const {
    CheckHostTensorOf(kDataTypeOf<std::remove_const_t<T>>);
    return {static_cast<T*>(data()), byte_size() / sizeof(T)};
  }

  // The elements of a tensor of strings, which are valid while a copy of it lives.
  std::vector<std::string_view> strings() const;

  // The tensors or maps of a sequence; throws on anything else.
  std::span<const OrtValue> elements() const;

  // The two vectors of a map; these throw on anything else.
  const OrtValue& map_keys() const;
  const OrtValue& map_values() const;

 private:
  friend struct OrtValueAccess;
  struct Impl;

  void CheckHostTensorOf(DataType wanted) const;

  std::shared_ptr<const Impl> impl_;
};

}  // namespace tenon
