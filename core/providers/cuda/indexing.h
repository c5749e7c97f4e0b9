#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/providers/cuda/fault.h"
#include "core/providers/cuda/walk.h"

namespace tenon::cuda {

// The axes of the data whose coordinates come from a tuple of neighbouring indices.
struct Lookup {
  void Append(int64_t extent, int64_t stride) {
    extents[size] = extent;
    strides[size++] = stride;
  }

  bool wide_indices = false;  // int64 rather than int32.
  int size = 0;
  int64_t extents[kMaxAxes] = {};
  int64_t strides[kMaxAxes] = {};
};

// Pairs each element of a selection, which is a gather's output or a scatter's updates, with one of
// the data.
struct IndexPlan {
  int width = 0;  // Of an element, in bytes.
  // Over the selection, the data and the indices. The data stands still on the axes that are looked
  // up, and the indices stand still along a row.
  Walk<3> walk;
  Lookup lookup;
};

enum class Direction { kGather, kScatter };

// An element whose index is out of range is left alone, and reported in `fault`. Which of several
// updates to one element wins is left open, as in ONNX.
cudaError_t LaunchIndexed(cudaStream_t stream, const IndexPlan& plan, Direction direction,
                          void* selection, void* data, const void* indices, Fault* fault);

}  // namespace tenon::cuda
