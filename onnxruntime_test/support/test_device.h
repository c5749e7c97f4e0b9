#pragma once

#include <atomic>
#include <cstdint>
#include <random>
#include <set>
#include <string>

#include "core/framework/provider.h"

namespace tenon::test {

struct TestDeviceOptions {
  uint32_t seed = 0;
  double share = 1;               // The chance that it takes a node.
  std::set<std::string> lacking;  // Operators that it never takes.
  int streams = 4;
  int max_delay_microseconds = 0;  // Each kernel is held up by a seeded time below this.
};

// An accelerator made of the CPU's kernels. Its addresses are not mapped, so the host faults if it
// touches one, and its kernels refuse the host's. Its streams are threads. Like a CUDA graph, a
// region that repeats is played from a recording of addresses and parameters.
class TestDevice final : public DeviceProvider {
 public:
  explicit TestDevice(TestDeviceOptions options = {});

  std::string_view name() const override { return "test"; }
  KernelOr MakeKernel(const KernelInfo& info) const override;
  absl::StatusOr<Storage> Allocate(Location location, size_t bytes) const override;
  absl::StatusOr<std::unique_ptr<AddressRange>> MakeAddressRange() const override;
  absl::Status Copy(void* to, const void* from, size_t bytes) const override;
  int max_streams() const override { return options_.streams; }
  absl::StatusOr<std::unique_ptr<Streams>> MakeStreams(int streams, int events) const override;

  int allocations() const { return allocations_; }
  int replays() const { return replays_; }

 private:
  TestDeviceOptions options_;
  mutable std::mt19937 placement_;
  mutable std::atomic<int> allocations_ = 0;
  mutable std::atomic<int> replays_ = 0;
};

}  // namespace tenon::test
