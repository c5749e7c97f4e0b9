// The tests also build our own kernels without the CUDA toolkit, so this header may declare the
// types of NVIDIA's libraries but not include their headers.
#pragma once

#include <cuda_runtime.h>

#include <utility>

#include "core/common/status.h"
#include "core/framework/kernel.h"
#include "core/ops/indexing.h"
#include "core/providers/cuda/fault.h"

namespace tenon::cuda {

// What ComputeContext::stream points to. Whatever a kernel queues on it may be captured in a graph,
// so Compute never synchronises, allocates or reads device memory.
struct StreamContext {
  cudaStream_t stream = nullptr;
  Fault* fault = nullptr;  // Valid on the host and on the device. Streams may share one.
};

inline const StreamContext& StreamOf(const ComputeContext& context) {
  return *static_cast<const StreamContext*>(context.stream);
}

// Reports what the record holds, and clears it. Every stream that uses it must be idle.
inline absl::Status TakeFault(Fault& record) {
  const auto [kind, number, extent] = std::exchange(record, {});
  switch (kind) {
    case Fault::kIndex:
      return IndexOutOfRange(number, extent);
    case Fault::kPosition:
      return InvalidArgument("position ", number, " is outside a table or a cache of ", extent);
    case Fault::kLength:
      return InvalidArgument("a sequence of length ", number,
                             " does not go on from its past by its ", "new tokens, within the ",
                             extent, " positions that there are");
    default:
      return absl::OkStatus();
  }
}

// Turns what a launcher returned into a status.
inline absl::Status LaunchStatus(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("a CUDA kernel failed to launch: ", cudaGetErrorString(error)));
}

}  // namespace tenon::cuda
