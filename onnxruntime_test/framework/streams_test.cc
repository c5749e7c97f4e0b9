#include "onnxruntime_test/support/device_state.h"
#include "onnxruntime_test/support/session_test.h"
#include "onnxruntime_test/support/test_device.h"

namespace tenon::test {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

constexpr auto kDiamond = R"(g (float[N] x) => (float[N] y) <float[1] w = {2}> {
  a = Mul(x, w)
  left = Abs(a)
  right = Neg(a)
  far_right = Relu(right)
  y = Add(left, far_right)
})";

struct DeviceSession {
  explicit DeviceSession(std::string_view text, const TestDeviceOptions& options = {}) {
    auto owned = std::make_unique<TestDevice>(options);
    device = owned.get();
    session = OpenInside(text, {}, std::move(owned));
  }

  const SequentialExecutionPlan& plan() const { return session->usual_plan(); }
  std::vector<double> Run(const std::vector<float>& x) const {
    return Doubles(RunAll(*session, {{"x", Floats({std::ssize(x)}, x)}})[0]);
  }

  TestDevice* device;
  std::unique_ptr<Session> session;
};

TEST(Device, BranchesTakeStreamsOfTheirOwn) {
  const DeviceSession diamond(kDiamond, {.max_delay_microseconds = 500});
  const std::vector<Region>& regions = diamond.plan().segments[0].regions;
  ASSERT_THAT(regions, SizeIs(3));  // Into pinned memory, the device, out of pinned memory.
  EXPECT_EQ(regions[1].streams, 2);
  EXPECT_EQ(diamond.plan().event_count(), 2);
  // On one stream `right` could take the place of `a`. Here `left` may still be reading it.
  EXPECT_THAT(ValueNamed(diamond.plan(), "right").may_overwrite, SizeIs(0));
  EXPECT_THAT(ValueNamed(DeviceSession(kDiamond, {.streams = 1}).plan(), "right").may_overwrite,
              SizeIs(1));
  EXPECT_THAT(diamond.Run({1, -1}), ElementsAre(2, 4));
}

TEST(Device, AValueCrossesTheBusOnceHoweverManyReadIt) {
  std::vector<std::string> log;
  SetLogSeverity(Severity::kInfo);
  SetLogSink([&](Severity, std::string_view message) { log.emplace_back(message); });
  const DeviceSession split(kDiamond, {.lacking = {"Abs", "Neg", "Relu", "Add"}});
  SetLogSink({});
  SetLogSeverity(Severity::kWarning);
  EXPECT_THAT(OpsOfKind(split.plan(), StepKind::kCopy), SizeIs(3));  // x twice, and a.
  EXPECT_THAT(log, testing::Contains(
                       testing::HasSubstr("falls back from test to cpu: the test device lacks it"))
                       .Times(4));
  EXPECT_THAT(split.Run({1, -1}), ElementsAre(2, 4));
}

TEST(Device, ShapeArithmeticStaysOnTheHostAndSplitsNoRegion) {
  const DeviceSession scaled(R"(g (float[N] x) => (float[N] y) {
    a = Neg(x)
    size = Size(a)
    count = Cast<to = 1>(size)
    y = Div(a, count)
  })");
  EXPECT_THAT(OpsOfKind(scaled.plan(), StepKind::kBindTime), ElementsAre("Size", "Cast"));
  EXPECT_THAT(scaled.plan().segments[0].regions, SizeIs(3));
  EXPECT_THAT(scaled.Run({2, 4}), ElementsAre(-1, -2));
  EXPECT_THAT(scaled.Run({3, 6, 9}), ElementsAre(-1, -2, -3));
}

TEST(Device, WeightsShareOneAllocation) {
  const DeviceSession affine(
      R"(g (float[N] x) => (float[N] y) <float[1] a = {2}, float[1] b = {5}> {
    scaled = Mul(x, a)
    shifted = Add(scaled, b)
    y = Mul(shifted, a)
  })");
  EXPECT_EQ(affine.device->allocations(), 1);
  EXPECT_EQ(ValueOrThrow(affine.session->Plan({{"x", {2}}})).weight_bytes, 2 * kDeviceAlignment);
  EXPECT_THAT(affine.Run({1, -1}), ElementsAre(14, 6));
}

TEST(Device, ARegionIsReplayedWhileItsBindingHolds) {
  const DeviceSession diamond(kDiamond);
  EXPECT_THAT(diamond.Run({1, -1}), ElementsAre(2, 4));
  const int allocations = diamond.device->allocations();
  EXPECT_THAT(diamond.Run({3, -2}), ElementsAre(6, 8));
  EXPECT_EQ(diamond.device->replays(), 1);
  EXPECT_THAT(diamond.Run({5}), ElementsAre(10));
  EXPECT_EQ(diamond.device->replays(), 1);
  EXPECT_EQ(diamond.device->allocations(), allocations);
}

TEST(Device, StepsThatANewShapeDoesNotReachAreStillReplayed) {
  const DeviceSession chain(R"(g (float[N] x) => (float[1] y) {
    sum = ReduceSum(x)
    left = Abs(sum)
    right = Neg(sum)
    y = Mul(left, right)
  })");
  std::vector<float> x;
  for (int length = 1; length <= 6; ++length) {
    x.push_back(1);
    EXPECT_THAT(chain.Run(x), ElementsAre(-length * length));
    // The second request shows which steps those are.
    EXPECT_EQ(chain.device->replays(), std::max(length - 2, 0));
  }
}

TEST(Device, KeepsAState) {
  CheckStateOn(
      [] { return std::make_unique<TestDevice>(TestDeviceOptions{.max_delay_microseconds = 50}); });
}

TEST(Device, FeedsAndFetchesMayStayOnIt) {
  const DeviceSession diamond(kDiamond);
  const auto on_device = [&](float value) {
    const Storage storage = ValueOrThrow(diamond.device->Allocate(Location::kDevice, 4));
    ThrowIfError(diamond.device->Copy(storage.get(), &value, 4));
    return OrtValue::Borrow(DataType::kFloat32, {1}, storage.get(), Memory::kDevice, storage);
  };
  Request request = diamond.session->NewRequest();
  const RunControl no_copies = {.on_step = [](const ExecutionFrame& frame, StepIndex, auto) {
    EXPECT_THAT(OpsOfKind(frame.plan(), StepKind::kCopy), SizeIs(0));
  }};
  const std::array tensors = {on_device(1), on_device(2), on_device(3)};
  for (const OrtValue& tensor : tensors) {  // Each at a new address, and written over its own feed.
    ThrowIfError(request.SetInput("x", tensor));
    ThrowIfError(request.SetOutput("y", {Memory::kDevice, tensor}));
    ThrowIfError(
        diamond.session->Run(request, &tensor == tensors.data() ? no_copies : RunControl()));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    float y = 0;
    ThrowIfError(diamond.device->Copy(&y, tensors[i].data(), 4));
    EXPECT_EQ(y, 2 * (i + 1));
  }
}

TEST(ParallelMode, RunsBranchesOnStreamsAndNamesTheStepThatFails) {
  const auto session =
      OpenInside(R"(g (float[3] x, int64[N] at) => (float[N] y) {
    left = Gather(x, at)
    right = ReduceSum(x)
    y = Add(left, right)
  })",
                 {.execution_mode = ExecutionMode::kParallel, .inter_op_num_threads = 2});
  EXPECT_EQ(session->usual_plan().segments[0].regions[0].streams, 2);
  const OrtValue x = Floats({3}, {1, 2, 3});
  EXPECT_THAT([&] { RunAll(*session, {{"x", x}, {"at", Ints({7})}}); },
              Raises(ErrorCode::kInvalidArgument, "Gather node that makes \"left\""));
  const RunControl cancelled = {
      .cancel = [polls = std::make_shared<std::atomic<int>>()] { return ++*polls > 1; }};
  EXPECT_THAT([&] { RunAll(*session, {{"x", x}, {"at", Ints({1})}}, cancelled); },
              Raises(ErrorCode::kCancelled, "cancelled"));
  EXPECT_THAT(Doubles(RunAll(*session, {{"x", x}, {"at", Ints({2, 0})}})[0]), ElementsAre(9, 7));
}

}  // namespace
}  // namespace tenon::test
