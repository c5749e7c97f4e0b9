#pragma once

#include <cuda_runtime.h>

#include "core/providers/cuda/fault.h"

namespace tenon::cuda {

__device__ inline void Report(Fault* fault, Fault::Kind kind, int64_t number, int64_t extent) {
  // Atomics on host memory take turns on the bus, so a thread that can see it is late spares one.
  if (*static_cast<volatile int*>(&fault->kind) != Fault::kNone) return;
  if (atomicCAS(&fault->kind, Fault::kNone, kind) != Fault::kNone) return;
  fault->number = number;
  fault->extent = extent;
}

}  // namespace tenon::cuda
