// What the kernels that call cuBLASLt and cuDNN need beyond their node.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "core/framework/kernel.h"
#include "core/ops/functions.h"
#include "core/ops/fused_activation.h"
#include "core/providers/cuda/options.h"
#include "core/providers/cuda/runtime.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {

// A cuDNN handle that is made when first needed, since that loads much of the library and most
// models have no convolution. One thread uses it at a time.
class LazyCudnn {
 public:
  // The first call ties the handle to `stream` and to the current device.
  absl::StatusOr<cudnnHandle_t> Get(cudaStream_t stream = nullptr) {
    if (!handle_) {
      decltype(handle_) handle;
      TENON_CHECK_CUDA(cudnnCreate(Into(handle)));
      TENON_CHECK_CUDA(cudnnSetStream(handle.get(), stream));
      handle_ = std::move(handle);
    }
    return handle_.get();
  }

 private:
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
};

// One for each provider, which outlives its kernels.
struct Libraries {
  Options options;
  Owned<cublasLtHandle_t, cublasLtDestroy> blas;  // Serves any number of threads and streams.

  // For choosing algorithms, which happens outside any stream.
  mutable std::mutex cudnn_mutex;
  mutable LazyCudnn cudnn;
};

// What ComputeContext::stream points to under this provider's Streams.
struct LibraryStream : StreamContext {
  LazyCudnn cudnn;

  static LibraryStream& Of(const ComputeContext& context) {
    return static_cast<LibraryStream&>(*static_cast<StreamContext*>(context.stream));
  }
};

constexpr std::optional<UnaryFunction> UnaryOf(FusedActivation activation) {
  switch (activation) {
    case FusedActivation::kRelu:
      return UnaryFunction::kRelu;
    case FusedActivation::kGelu:
      return UnaryFunction::kGelu;
    case FusedActivation::kGeluTanh:
      return UnaryFunction::kGeluTanh;
    default:
      return std::nullopt;
  }
}

struct LibraryKernelRow {
  std::string_view op_type;
  KernelOr (*make)(const KernelInfo& info, const Libraries& libraries);
};

std::span<const LibraryKernelRow> ConvKernels();
std::span<const LibraryKernelRow> MatmulKernels();

}  // namespace tenon::cuda
