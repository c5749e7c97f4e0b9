// Memory, streams, events and CUDA graphs.

#include <cuda_runtime_api.h>

#include <array>
#include <bit>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "onnxruntime_test/gpu/gpu_test.h"

namespace tenon::test {
namespace {

// So large that a copy which failed to wait would overtake the one before it.
constexpr size_t kBytes = size_t{16} << 20;

// Passes bytes from pinned memory through four streams and back.
class Relay {
 public:
  explicit Relay(const DeviceProvider& gpu) : streams_(ValueOrThrow(gpu.MakeStreams(4, 3))) {
    for (size_t i = 0; i < stops_.size(); ++i) {
      const bool at_an_end = i == 0 || i + 1 == stops_.size();
      stops_[i] =
          ValueOrThrow(gpu.Allocate(at_an_end ? Location::kPinned : Location::kDevice, kBytes));
    }
  }

  // Whether `value` arrived. `outcome` is what issuing ends with.
  absl::StatusOr<bool> Send(int value, bool repeats, int region = 0,
                            const absl::Status& outcome = absl::OkStatus()) {
    std::memset(stops_.front().get(), value, kBytes);
    TENON_RETURN_IF_ERROR(streams_->RunRegion(region, repeats, [&] {
      ++issues_;
      for (int leg = 0; leg < 4; ++leg) {
        if (leg > 0) TENON_RETURN_IF_ERROR(streams_->Wait(leg, leg - 1));
        TENON_RETURN_IF_ERROR(
            streams_->Copy(leg, stops_[leg + 1].get(), stops_[leg].get(), kBytes));
        if (leg < 3) TENON_RETURN_IF_ERROR(streams_->Record(leg, leg));
      }
      return outcome;
    }));
    return arrived();
  }

  bool arrived() const {
    return std::memcmp(stops_.front().get(), stops_.back().get(), kBytes) == 0;
  }
  int issues() const { return issues_; }

 private:
  std::array<Storage, 5> stops_;
  std::unique_ptr<Streams> streams_;
  int issues_ = 0;
};

using Provider = GpuTest;

TEST_F(Provider, Loads) { EXPECT_EQ(gpu_->name(), "cuda"); }

TEST_F(Provider, AllocatesEvenForNoBytes) {
  EXPECT_NE(ValueOrThrow(gpu_->Allocate(Location::kDevice, 0)), nullptr);
  EXPECT_NE(ValueOrThrow(gpu_->Allocate(Location::kPinned, 0)), nullptr);
}

TEST_F(Provider, WorksOnAfterRunningOutOfMemory) {
  EXPECT_TRUE(absl::IsResourceExhausted(gpu_->Allocate(Location::kDevice, 1ULL << 46).status()));
  EXPECT_TRUE(ValueOrThrow(Relay(*gpu_).Send(1, false)));
}

TEST_F(Provider, ReplaysARegionWhileItRepeats) {
  Relay relay(*gpu_);
  for (int i = 1; i <= 5; ++i) EXPECT_TRUE(ValueOrThrow(relay.Send(i, i > 1)));
  EXPECT_EQ(relay.issues(), 2);  // The first run and the capture.

  for (int i = 1; i <= 5; ++i) EXPECT_TRUE(ValueOrThrow(relay.Send(i, i > 1)));
  EXPECT_EQ(relay.issues(), 4);

  EXPECT_TRUE(ValueOrThrow(relay.Send(6, false, /*region=*/3)));
  EXPECT_TRUE(ValueOrThrow(relay.Send(7, true)));
  EXPECT_EQ(relay.issues(), 5);
}

TEST_F(Provider, IssuesEveryRunIfGraphsAreOff) {
  const auto gpu = ValueOrThrow(LoadDeviceProvider(Cuda({{"enable_cuda_graph", "0"}})));
  Relay relay(*gpu);
  for (int i = 1; i <= 5; ++i) EXPECT_TRUE(ValueOrThrow(relay.Send(i, i > 1)));
  EXPECT_EQ(relay.issues(), 5);
}

TEST_F(Provider, IsIdleAndUsableAfterAFailure) {
  Relay relay(*gpu_);
  for (const bool while_capturing : {false, true}) {
    EXPECT_THAT(relay.Send(1, while_capturing, 0, absl::CancelledError("stop")), FailsWith("stop"));
    EXPECT_TRUE(relay.arrived());
    EXPECT_TRUE(ValueOrThrow(relay.Send(2, false)));
  }
}

TEST_F(Provider, CapturesWhileOtherThreadsAllocateAndRun) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 8; ++round) {
        Relay relay(*gpu_);
        for (int i = 1; i <= 4; ++i) EXPECT_TRUE(ValueOrThrow(relay.Send(i, i > 1)));
        EXPECT_EQ(relay.issues(), 2);
      }
    });
  }
}

TEST_F(Provider, StartsAfterTheWorkOnTheCallersStream) {
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  const std::string address = std::to_string(std::bit_cast<uintptr_t>(stream));
  const auto gpu = ValueOrThrow(LoadDeviceProvider(Cuda({{"user_compute_stream", address}})));
  const auto streams = ValueOrThrow(gpu->MakeStreams(1, 0));
  const Storage input = ValueOrThrow(gpu->Allocate(Location::kDevice, 1));
  const Storage output = ValueOrThrow(gpu->Allocate(Location::kPinned, 1));

  for (int i = 1; i <= 3; ++i) {
    const auto dawdle = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
    ASSERT_EQ(cudaLaunchHostFunc(stream, dawdle, nullptr), cudaSuccess);
    ASSERT_EQ(cudaMemsetAsync(input.get(), i, 1, stream), cudaSuccess);
    ThrowIfError(streams->RunRegion(
        0, i > 1, [&] { return streams->Copy(0, output.get(), input.get(), 1); }));
    EXPECT_EQ(*static_cast<uint8_t*>(output.get()), i);
  }
  EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
}

}  // namespace
}  // namespace tenon::test
