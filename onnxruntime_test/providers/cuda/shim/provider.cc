#include "onnxruntime_test/providers/cuda/shim/provider.h"

#include <algorithm>
#include <new>

#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/stream_context.h"
#include "onnxruntime_test/support/host_address_range.h"

namespace tenon::shim {
namespace {

absl::Status CopyBytes(void* to, const void* from, size_t bytes) {
  std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
  return absl::OkStatus();
}

// Does all work as it is queued, which is an order that every event allows.
class ImmediateStreams final : public Streams {
 public:
  explicit ImmediateStreams(const CUstream_st& schedule) : schedule_(schedule) {}

  absl::Status RunRegion(int /*number*/, bool /*repeats*/,
                         absl::FunctionRef<absl::Status()> issue) override {
    absl::Status status = issue();
    status.Update(cuda::TakeFault(fault_));
    return status;
  }

  absl::Status Launch(int /*stream*/, const Kernel& kernel, ComputeContext context) override {
    cuda::StreamContext stream = {.stream = &schedule_, .fault = &fault_};
    context.stream = &stream;
    return kernel.Compute(context);
  }

  absl::Status Copy(int /*stream*/, void* to, const void* from, size_t bytes) override {
    return CopyBytes(to, from, bytes);
  }

  absl::Status Record(int /*stream*/, int /*event*/) override { return absl::OkStatus(); }
  absl::Status Wait(int /*stream*/, int /*event*/) override { return absl::OkStatus(); }

 private:
  CUstream_st schedule_;
  cuda::Fault fault_;
};

class ShimProvider final : public DeviceProvider {
 public:
  explicit ShimProvider(const CUstream_st& schedule) : schedule_(schedule) {}

  std::string_view name() const override { return "cuda shim"; }

  KernelOr MakeKernel(const KernelInfo& info) const override { return kernels_.Make(info); }

  // Not from mimalloc, which ASan does not watch.
  absl::StatusOr<Storage> Allocate(Location /*location*/, size_t bytes) const override {
    static constexpr std::align_val_t kAlignment{kDeviceAlignment};
    return Storage(operator new(bytes, kAlignment),
                   [](void* data) { operator delete(data, kAlignment); });
  }

  absl::Status Copy(void* to, const void* from, size_t bytes) const override {
    return CopyBytes(to, from, bytes);
  }

  absl::StatusOr<std::unique_ptr<AddressRange>> MakeAddressRange() const override {
    return std::make_unique<test::HostAddressRange>();
  }

  int max_streams() const override { return 1; }

  absl::StatusOr<std::unique_ptr<Streams>> MakeStreams(int /*streams*/,
                                                       int /*events*/) const override {
    return std::make_unique<ImmediateStreams>(schedule_);
  }

 private:
  CUstream_st schedule_;
  KernelTable kernels_ = cuda::OwnKernels();
};

}  // namespace

std::unique_ptr<DeviceProvider> MakeProvider(const CUstream_st& schedule) {
  return std::make_unique<ShimProvider>(schedule);
}

}  // namespace tenon::shim
