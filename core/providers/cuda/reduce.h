#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "core/ops/functions.h"
#include "core/providers/cuda/walk.h"
#include "tenon/data_type.h"

namespace tenon::cuda {

// Folds sets of the input's elements, each into one element of a dense output.
struct ReducePlan {
  // Neither kLogSumExp nor an Arg form. Integers have no kL2 or kLogSum.
  Reduction reduction = Reduction::kSum;
  DataType type = DataType::kUndefined;
  Axes<1> sets;
  Walk<1> within_set;
  // Each set is cut into this many parts, when the sets alone are too few to fill the device.
  // A second launch then joins what the first left in scratch.
  int parts = 1;

  size_t scratch_bytes() const { return parts == 1 ? 0 : sets.count * parts * sizeof(int64_t); }
};

cudaError_t LaunchReduce(cudaStream_t stream, const ReducePlan& plan, void* y, const void* x,
                         void* scratch);

// Running sums along each row of `lines`, which serves both y and x. They may be the same tensor.
struct ScanPlan {
  DataType type = DataType::kUndefined;
  Walk<1> lines;
  bool exclusive = false;
  bool reverse = false;
};

cudaError_t LaunchScan(cudaStream_t stream, const ScanPlan& plan, void* y, const void* x);

}  // namespace tenon::cuda
