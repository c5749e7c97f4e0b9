#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/common/dims.h"
#include "core/common/status.h"
#include "tenon/data_type.h"

namespace tenon {

// How much of a large constant to hold at a time on its way to its final form.
inline constexpr size_t kReadChunkBytes = size_t{1} << 20;

// A dense tensor that is fixed at load. Its elements may still be in the file, or be derived from
// another constant's, so that a weight is resident only in the form that its kernel wants.
// It can be read only while the model loads. Several threads may read it at once.
class Constant {
 public:
  // Fills `out` with the bytes that start at `offset`. Both are whole elements.
  using Reader = std::function<absl::Status(size_t offset, std::span<std::byte> out)>;

  // ByteSize must accept the type and the shape. `reader` holds up to `working_bytes` of its own.
  Constant(DataType type, const Dims& shape, Reader reader, size_t working_bytes = 0);
  Constant(DataType type, const Dims& shape, std::vector<std::byte> bytes);

  template <typename T>
  static std::shared_ptr<const Constant> Of(const Dims& shape, const std::vector<T>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return std::make_shared<Constant>(kDataTypeOf<T>, shape,
                                      std::vector<std::byte>(bytes.begin(), bytes.end()));
  }

  virtual ~Constant() = default;

  DataType type() const { return type_; }
  const Dims& shape() const { return shape_; }
  int64_t size() const { return shape_.Product(); }
  size_t byte_size() const { return size() * (BitsPerElement(type_) / 8); }
  size_t working_bytes() const { return working_bytes_; }

  absl::Status Read(size_t offset, std::span<std::byte> out) const;

  // All the elements, which must be of type T.
  template <typename T>
  absl::StatusOr<std::vector<T>> Values() const {
    if (kDataTypeOf<T> != type_) {
      return InvalidModel("expected a constant of type ", DataTypeName(kDataTypeOf<T>), ", not ",
                          DataTypeName(type_));
    }
    std::vector<T> values(size());
    TENON_RETURN_IF_ERROR(Read(0, std::as_writable_bytes(std::span(values))));
    return values;
  }

 private:
  DataType type_;
  Dims shape_;
  Reader reader_;
  size_t working_bytes_;
};

// One whose elements lie in a file as they are. It keeps the file open, and any number of threads
// may read it for as long as it lives.
class FileConstant final : public Constant {
 public:
  using Constant::Constant;
};

using ConstantPtr = std::shared_ptr<const Constant>;

// Its elements are Texts, which are valid while it lives. `shape` must hold as many as there are.
ConstantPtr ConstantOfStrings(const Dims& shape, const std::vector<std::string>& strings);

}  // namespace tenon
