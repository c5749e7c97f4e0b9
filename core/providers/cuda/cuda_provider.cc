// The library's entry point, and the provider that it makes.

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <string>

#include "core/framework/provider.h"
#include "core/providers/cuda/address_range.h"
#include "core/providers/cuda/cuda_streams.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/libraries.h"

namespace tenon::cuda {
namespace {

constexpr int kOldestComputeCapability = 8;

// Enough for the three projections of an attention layer and a copy beside them.
constexpr int kMaxStreams = 4;

std::string VersionName(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::Status CheckDevice(int device_id) {
  int driver = 0;
  TENON_CHECK_CUDA(cudaDriverGetVersion(&driver));
  if (driver == 0) return absl::UnavailableError("no NVIDIA driver is installed (libcuda.so.1)");
  int count = 0;
  const cudaError_t counted = cudaGetDeviceCount(&count);
  if (counted == cudaErrorInsufficientDriver) {
    return absl::UnavailableError(absl::StrCat("the NVIDIA driver supports CUDA ",
                                               VersionName(driver), ", but Tenon was built for ",
                                               VersionName(CUDART_VERSION)));
  }
  if (counted != cudaSuccess) {
    return absl::UnavailableError(absl::StrCat("no usable GPU: ", cudaGetErrorString(counted)));
  }
  if (device_id >= count) {
    return absl::UnavailableError(
        absl::StrCat("device_id is ", device_id, ", but the number of GPUs is ", count));
  }
  cudaDeviceProp device;
  TENON_CHECK_CUDA(cudaGetDeviceProperties(&device, device_id));
  if (device.major < kOldestComputeCapability) {
    return absl::UnavailableError(absl::StrCat(device.name, " has compute capability ",
                                               device.major, ".", device.minor, "; Tenon needs ",
                                               kOldestComputeCapability, ".0 or later"));
  }
  return absl::OkStatus();
}

class Cuda final : public DeviceProvider {
 public:
  absl::Status Open(const Options& options) {
    libraries_.options = options;
    TENON_RETURN_IF_ERROR(CheckDevice(options.device_id));
    const absl::Status status = OnDevice(options.device_id, [&] {
      return Check(cublasLtCreate(Into(libraries_.blas)), "cublasLtCreate");
    });
    // A GPU that is full, or that another process holds exclusively.
    return status.ok() ? status : absl::UnavailableError(status.message());
  }

  std::string_view name() const override { return "cuda"; }
  int max_streams() const override { return kMaxStreams; }

  KernelOr MakeKernel(const KernelInfo& info) const override {
    for (const auto family : {ConvKernels(), MatmulKernels()}) {
      for (const LibraryKernelRow& row : family) {
        if (row.op_type == info.node.op_type) return row.make(info, libraries_);
      }
    }
    return kernels_.Make(info);
  }

  absl::StatusOr<Storage> Allocate(Location location, size_t bytes) const override {
    const size_t size = std::max<size_t>(bytes, 1);
    const bool pinned = location == Location::kPinned;
    void* block = nullptr;
    const absl::Status status = OnDevice(options().device_id, [&] {
      return pinned ? Check(cudaMallocHost(&block, size), "cudaMallocHost")
                    : Check(cudaMalloc(&block, size), "cudaMalloc");
    });
    if (absl::IsResourceExhausted(status)) return OutOfMemory(bytes, location);
    TENON_RETURN_IF_ERROR(status);
    return Storage(block, [pinned, device_id = options().device_id](void* unused) {
      OnDevice(device_id, [&] {
        pinned ? Destroyer<cudaFreeHost>()(unused) : Destroyer<cudaFree>()(unused);
        return absl::OkStatus();
      }).IgnoreError();
    });
  }

  absl::StatusOr<std::unique_ptr<AddressRange>> MakeAddressRange() const override {
    return MakeCudaAddressRange(options().device_id);
  }

  absl::Status Copy(void* to, const void* from, size_t bytes) const override {
    if (bytes == 0) return absl::OkStatus();
    return OnDevice(options().device_id, [&] {
      cudaStream_t stream = options().user_compute_stream.value_or(cudaStreamPerThread);
      TENON_CHECK_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
      return Check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    });
  }

  absl::StatusOr<std::unique_ptr<Streams>> MakeStreams(int streams, int events) const override {
    return MakeCudaStreams(options(), streams, events);
  }

 private:
  const Options& options() const { return libraries_.options; }

  Libraries libraries_;
  KernelTable kernels_ = OwnKernels();
};

absl::StatusOr<std::unique_ptr<DeviceProvider>> MakeProvider(
    const std::map<std::string, std::string>& entries) {
  TENON_ASSIGN_OR_RETURN(const Options options, ParseOptions(entries));
  auto provider = std::make_unique<Cuda>();
  TENON_RETURN_IF_ERROR(provider->Open(options));
  return provider;
}

}  // namespace
}  // namespace tenon::cuda

// The result is Unavailable, with the cause, if there is no driver or no such GPU.
extern "C" void TenonMakeProvider(const std::map<std::string, std::string>& options,
                                  absl::StatusOr<std::unique_ptr<tenon::DeviceProvider>>* result) {
  *result = tenon::cuda::MakeProvider(options);
}
