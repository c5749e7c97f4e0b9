#include "onnxruntime_test/support/test_device.h"

#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "core/framework/host_streams.h"
#include "core/framework/ort_value.h"
#include "core/providers/cpu/cpu_provider.h"
#include "onnxruntime_test/support/host_address_range.h"

namespace tenon::test {
namespace {

constexpr uintptr_t kDeviceBit = uintptr_t{1} << 54;  // Above any address that Linux hands out.

bool IsOnDevice(const void* address) {
  return (reinterpret_cast<uintptr_t>(address) & kDeviceBit) != 0;
}

void* WithBit(const void* address, bool set) {
  const auto bits = reinterpret_cast<uintptr_t>(address);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(set ? bits | kDeviceBit : bits & ~kDeviceBit);
}

// One launch, with everything that it needs copied at the time of the launch.
class FrozenLaunch final : public Kernel {
 public:
  FrozenLaunch(const Kernel& kernel, const OpTraits& op_traits, const ComputeContext& context,
               std::chrono::microseconds delay)
      : kernel_(kernel),
        params_(*context.stored_params),
        scratch_(static_cast<std::byte*>(WithBit(context.scratch, false))),
        origins_{static_cast<int32_t*>(WithBit(context.origins.rows, false)),
                 context.origins.stride},
        delay_(delay) {
    if (context.origins.rows != nullptr && !IsOnDevice(context.origins.rows)) {
      status_ = absl::InternalError("a device kernel was given the host's origins");
    }
    Freeze(context.inputs, op_traits, inputs_);
    Freeze(context.outputs, {}, outputs_);
  }

  absl::Status Compute(const ComputeContext& context) const override {
    TENON_RETURN_IF_ERROR(status_);
    std::this_thread::sleep_for(delay_);
    return kernel_.Compute({{tensors_.data(), inputs_},
                            {tensors_.data(), outputs_},
                            &params_,
                            scratch_,
                            context.threads,
                            nullptr,
                            origins_});
  }

 private:
  void Freeze(Args args, const OpTraits& traits, std::vector<int32_t>& indices) {
    for (int i = 0; i < args.size(); ++i) {
      indices.push_back(args.has(i) ? static_cast<int32_t>(tensors_.size()) : -1);
      if (!args.has(i)) continue;
      Tensor& tensor = tensors_.emplace_back(args[i]);
      if (traits.value_inputs.contains(i)) {
        // A real device's kernel would have taken what it needs of it in Prepare.
        tensor.data = copies_.emplace_back(ValueOrThrow(Clone(WrapTensor(tensor)))).data();
        continue;
      }
      if (!traits.shape_inputs.contains(i) && tensor.data != nullptr && tensor.size() > 0 &&
          !IsOnDevice(tensor.data)) {
        status_ = absl::InternalError("a device kernel was given host memory");
      }
      tensor.data = WithBit(tensor.data, false);
    }
  }

  const Kernel& kernel_;
  std::any params_;
  std::byte* scratch_;
  Origins origins_;
  std::chrono::microseconds delay_;
  std::vector<Tensor> tensors_;
  std::vector<OrtValue> copies_;
  std::vector<int32_t> inputs_;
  std::vector<int32_t> outputs_;
  absl::Status status_;
};

class DeviceKernel final : public Kernel {
 public:
  DeviceKernel(std::unique_ptr<Kernel> inner, const OpTraits& op_traits,
               std::chrono::microseconds delay)
      : Kernel(inner->traits()), inner_(std::move(inner)), op_traits_(op_traits), delay_(delay) {}

  absl::Status Prepare(PrepareContext& context) const override { return inner_->Prepare(context); }
  absl::Status Compute(const ComputeContext& /*context*/) const override {
    return absl::InternalError("a device kernel was run outside its streams");
  }

  std::shared_ptr<Kernel> Freeze(const ComputeContext& context) const {
    return std::make_shared<FrozenLaunch>(*inner_, op_traits_, context, delay_);
  }

 private:
  std::unique_ptr<Kernel> inner_;
  OpTraits op_traits_;
  std::chrono::microseconds delay_;
};

class TestStreams final : public Streams {
 public:
  TestStreams(int streams, int events, std::atomic<int>& replays)
      : pool_({.threads = streams, .spin = false}),
        queues_(pool_, streams, events),
        replays_(replays) {}

  absl::Status RunRegion(int number, bool repeats,
                         absl::FunctionRef<absl::Status()> issue) override {
    recording_ = &recordings_[number];
    if (repeats) {
      ++replays_;
    } else {
      recording_->clear();
      recorded_.clear();
      TENON_RETURN_IF_ERROR(issue());
    }
    return queues_.RunRegion(number, false, [&] {
      for (const Call& call : *recording_) TENON_RETURN_IF_ERROR(call());
      return absl::OkStatus();
    });
  }

  absl::Status Launch(int stream, const Kernel& kernel, ComputeContext context) override {
    const auto frozen = dynamic_cast<const DeviceKernel&>(kernel).Freeze(context);
    return Add([=, this] { return queues_.Launch(stream, *frozen, context); });
  }
  absl::Status Copy(int stream, void* to, const void* from, size_t bytes) override {
    if (!IsOnDevice(to) && !IsOnDevice(from))
      return absl::InternalError("a host copy on the device");
    return Add([=, this] {
      return queues_.Copy(stream, WithBit(to, false), WithBit(from, false), bytes);
    });
  }
  absl::Status Record(int stream, int event) override {
    recorded_.insert(event);
    return Add([=, this] { return queues_.Record(stream, event); });
  }
  absl::Status Wait(int stream, int event) override {
    if (!recorded_.contains(event)) return absl::InternalError("a wait for another part's event");
    return Add([=, this] { return queues_.Wait(stream, event); });
  }

 private:
  using Call = std::function<absl::Status()>;

  absl::Status Add(Call call) {
    recording_->push_back(std::move(call));
    return absl::OkStatus();
  }

  ThreadPool pool_;
  HostStreams queues_;
  std::atomic<int>& replays_;
  std::map<int, std::vector<Call>> recordings_;
  std::vector<Call>* recording_ = nullptr;
  std::set<int> recorded_;  // The events of the part that is being issued.
};

}  // namespace

TestDevice::TestDevice(TestDeviceOptions options)
    : options_(std::move(options)), placement_(options_.seed) {}

KernelOr TestDevice::MakeKernel(const KernelInfo& info) const {
  if (options_.lacking.contains(info.node.op_type) ||
      !std::bernoulli_distribution(options_.share)(placement_)) {
    return NotImplemented("the test device lacks it");
  }
  TENON_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, CpuProvider().MakeKernel(info));
  const std::chrono::microseconds delay(placement_() % (options_.max_delay_microseconds + 1));
  return NewKernel<DeviceKernel>(std::move(kernel), info.op.traits(), delay);
}

absl::StatusOr<Storage> TestDevice::Allocate(Location location, size_t bytes) const {
  ++allocations_;
  TENON_ASSIGN_OR_RETURN(const Storage storage, AllocateHost(bytes));
  return Storage(storage, WithBit(storage.get(), location == Location::kDevice));
}

absl::StatusOr<std::unique_ptr<AddressRange>> TestDevice::MakeAddressRange() const {
  return std::make_unique<HostAddressRange>(kDeviceBit);
}

absl::Status TestDevice::Copy(void* to, const void* from, size_t bytes) const {
  if (bytes > 0) std::memcpy(WithBit(to, false), WithBit(from, false), bytes);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Streams>> TestDevice::MakeStreams(int streams, int events) const {
  return std::make_unique<TestStreams>(streams, events, replays_);
}

}  // namespace tenon::test
