#include "core/providers/cuda/runtime.h"

#include <string>

namespace tenon::cuda {
namespace {

absl::Status Failure(std::string_view call, std::string_view cause, bool out_of_memory) {
  // The runtime keeps a failure until it is read, and the next launch would be blamed for it.
  static_cast<void>(cudaGetLastError());
  return {out_of_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(call.substr(0, call.find('(')), " failed: ", cause)};
}

}  // namespace

absl::Status Check(cudaError_t result, std::string_view call) {
  if (result == cudaSuccess) return absl::OkStatus();
  return Failure(call, cudaGetErrorString(result), result == cudaErrorMemoryAllocation);
}

absl::Status Check(cublasStatus_t result, std::string_view call) {
  if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return Failure(call, cublasLtGetStatusString(result), result == CUBLAS_STATUS_ALLOC_FAILED);
}

absl::Status Check(cudnnStatus_t result, std::string_view call) {
  if (result == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  return Failure(call, cudnnGetErrorString(result),
                 result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
}

std::shared_mutex& CaptureLock() {
  // Never destroyed, since a tensor may be freed while the process exits.
  static auto* const lock = new std::shared_mutex;
  return *lock;
}

absl::Status OnDevice(int device_id, absl::FunctionRef<absl::Status()> body) {
  int previous = 0;
  TENON_CHECK_CUDA(cudaGetDevice(&previous));
  // Even when the two agree: this also gives a new thread the context that the libraries expect.
  TENON_CHECK_CUDA(cudaSetDevice(device_id));
  absl::Status status = body();
  if (previous != device_id) status.Update(Check(cudaSetDevice(previous), "cudaSetDevice"));
  return status;
}

}  // namespace tenon::cuda
