// Reading and writing Floats. The branch on the type is the same in every thread, and costs little
// beside the wait for memory.
#pragma once

#include "core/providers/cuda/floats.h"
#include "core/providers/cuda/pack.cuh"
#include "core/providers/cuda/types.cuh"

namespace tenon::cuda {

using Quad = Pack<float, 4>;

// Calls `body(pointer)` with the elements as their own type.
template <typename Body>
__device__ auto WithElements(const Floats& floats, Body body) {
  if (floats.type == DataType::kFloat16) return body(static_cast<half*>(floats.data));
  if (floats.type == DataType::kBFloat16) return body(static_cast<nv_bfloat16*>(floats.data));
  return body(static_cast<float*>(floats.data));
}

__device__ inline float Read(const Floats& floats, int64_t at) {
  return WithElements(floats, [&](auto* data) { return static_cast<float>(data[at]); });
}

__device__ inline void Write(const Floats& floats, int64_t at, float value) {
  WithElements(floats, [&](auto* data) {
    data[at] = static_cast<std::remove_pointer_t<decltype(data)>>(value);
  });
}

// Four elements from `column` on, of a line of `length` that lie `step` apart. Zeros past its end.
template <typename T>
__device__ Quad ReadQuad(const T* line, int64_t step, int64_t length, int64_t column) {
  if (column >= length) return {};
  const int count = PackCount<4>(length, column);
  Quad quad = Convert<float>(Load<4>(line + column * step, step, count));
#pragma unroll
  for (int i = 1; i < 4; ++i) quad[i] = i < count ? quad[i] : 0;
  return quad;
}

// Writes those of the four that lie within a dense line, which starts at `at`.
__device__ inline void WriteQuad(const Floats& floats, int64_t at, int64_t length, int64_t column,
                                 const Quad& quad) {
  if (column >= length) return;
  WithElements(floats, [&](auto* data) {
    using T = std::remove_pointer_t<decltype(data)>;
    Store(Convert<T>(quad), data + at + column, 1, PackCount<4>(length, column));
  });
}

}  // namespace tenon::cuda
