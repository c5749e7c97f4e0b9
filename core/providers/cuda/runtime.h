// NVIDIA's statuses and handles in Tenon's terms.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string_view>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "core/common/status.h"

// Returns from the function if a call of CUDA, cuBLASLt or cuDNN fails.
#define TENON_CHECK_CUDA(call) TENON_RETURN_IF_ERROR(::tenon::cuda::Check((call), #call))

namespace tenon::cuda {

// `call` is the name of the function that gave the result, or the text of the whole call.
absl::Status Check(cudaError_t result, std::string_view call);
absl::Status Check(cublasStatus_t result, std::string_view call);
absl::Status Check(cudnnStatus_t result, std::string_view call);

// Freeing memory or a library's handle waits for the whole device, which must not happen while any
// thread captures a graph. Captures share this lock, and a release holds it alone.
std::shared_mutex& CaptureLock();

// A destructor has nobody to tell of a failure. One that has ruined the device is reported again
// by the next call on it.
template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const {
    const std::scoped_lock lock(CaptureLock());
    Check(kDestroy(handle), "release").IgnoreError();
  }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

// Lets a function that creates a handle fill its owner: `cudaEventCreate(Into(event))`.
template <typename Owner>
class Into {
 public:
  explicit Into(Owner& owner) : owner_(owner) {}
  Into(const Into&) = delete;
  ~Into() { owner_.reset(handle_); }

  operator typename Owner::pointer*() { return &handle_; }

 private:
  Owner& owner_;
  typename Owner::pointer handle_ = nullptr;
};

// Runs `body` with `device_id` as the thread's device, and then gives the caller its own back.
absl::Status OnDevice(int device_id, absl::FunctionRef<absl::Status()> body);

}  // namespace tenon::cuda
