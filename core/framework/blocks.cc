#include "core/framework/blocks.h"

#include <algorithm>

namespace tenon {

std::optional<Cut> Cut::Of(const Tensor& tensor, int64_t blocks) {
  if (tensor.size() == 0) return std::nullopt;
  int axis = 0;
  for (; axis < tensor.rank() && tensor.shape[axis] % blocks != 0; ++axis) {
    if (blocks % tensor.shape[axis] != 0) return std::nullopt;
    blocks /= tensor.shape[axis];
  }
  if (axis == tensor.rank()) return std::nullopt;
  for (int outer = 0; outer < axis; ++outer) {
    const int64_t even = tensor.strides[axis] * tensor.shape.Product(outer + 1, axis + 1);
    if (tensor.shape[outer] > 1 && tensor.strides[outer] != even) return std::nullopt;
  }
  return Cut{axis, tensor.shape[axis] / blocks};
}

Dims Cut::Shape(Dims whole, int64_t count) const {
  std::fill_n(whole.begin(), axis, 1);
  whole[axis] = count * extent;
  return whole;
}

Tensor Cut::Slice(const Tensor& whole, int64_t first, int64_t count) const {
  Tensor slice = whole;
  slice.shape = Shape(whole.shape, count);
  if (whole.strides == DenseStrides(whole.shape)) slice.strides = DenseStrides(slice.shape);
  if (first > 0) {
    slice.data =
        whole.as<std::byte>() + first * extent * whole.strides[axis] * whole.element_bytes();
  }
  return slice;
}

}  // namespace tenon
