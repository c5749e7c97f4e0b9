// Copies between tensors of any strides.
#pragma once

#include <cuda_runtime.h>

#include "core/providers/cuda/walk.h"

namespace tenon {
struct Tensor;
}

namespace tenon::cuda {

struct CopyPlan {
  int width = 0;  // Of an element, in bytes.
  // The source is contiguous along the last axis of `walk.rows` rather than along each row, so the
  // elements are turned round in shared memory.
  bool transposes = false;
  Walk<2> walk;
};

// Plans to fill `to`, which is not empty, with `from` broadcast to its shape. Both may have any
// strides, and neither needs an address yet.
CopyPlan PlanCopy(const Tensor& to, const Tensor& from);

// If `to` is `from`, the elements are taken to be in place already.
cudaError_t LaunchCopy(cudaStream_t stream, const CopyPlan& plan, void* to, const void* from);

// A few copies of one width that share a launch, which costs more than a small copy does.
struct CopyBatch {
  static constexpr int kCapacity = 4;

  struct Item {
    Walk<2> walk;
    void* to;
    const void* from;
  };

  int width = 0;
  int size = 0;
  Item items[kCapacity];
};

cudaError_t LaunchCopies(cudaStream_t stream, const CopyBatch& batch);

}  // namespace tenon::cuda
