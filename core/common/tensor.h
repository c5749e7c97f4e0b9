#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/common/dims.h"
#include "core/common/shape.h"
#include "tenon/data_type.h"

namespace tenon {

// A tensor as rules and kernels see it. It owns nothing and, like a span, is const only shallowly.
// `data` is aligned for one element and no better, and may be null when there are no elements.
struct Tensor {
  DataType type = DataType::kUndefined;
  Dims shape;
  Dims strides;  // In elements; may be zero or negative. Dense unless the reader takes strides.
  void* data = nullptr;

  static Tensor Dense(DataType type, const Dims& shape, void* data = nullptr) {
    return {type, shape, DenseStrides(shape), data};
  }

  int rank() const { return shape.size(); }
  int64_t size() const { return shape.Product(); }
  int64_t element_bytes() const { return BitsPerElement(type) / 8; }
  size_t byte_size() const { return size() * element_bytes(); }

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// The inputs or outputs of one node: indices into a table of tensors, negative where omitted.
class Args {
 public:
  Args(const Tensor* table, std::span<const int32_t> indices) : table_(table), indices_(indices) {}

  int size() const { return static_cast<int>(indices_.size()); }
  bool has(int i) const { return i < size() && indices_[i] >= 0; }
  const Tensor& operator[](int i) const { return table_[indices_[i]]; }

 private:
  const Tensor* table_;
  std::span<const int32_t> indices_;
};

}  // namespace tenon
