#include "onnxruntime_test/support/device_state.h"

#include "onnxruntime_test/support/session_test.h"

namespace tenon::test {
namespace {

// Two heads read one of keys. Steps that do not depend on the length lie on both sides of
// attention, and branch, so that a token has parts that repeat and events within them.
constexpr auto kDecoder = R"(<ir_version: 10, opset_import: ["" : 21, "tenon" : 1]>
    g (float[batch,2,new,64] x, float[batch,1,1,total] bias, int32[batch] beam_idx,
       float[beams,1,past,64] past_key, float[beams,1,past,64] past_value) =>
      (float[batch,2,new,64] y, float[batch,1,total,64] present_key, float[batch,1,total,64] present_value)
    <int64[1] heads = {1}> {
  q = Tanh(x)
  mean = ReduceMean(q, heads)
  k = Neg(mean)
  v = Exp(mean)
  mixed, present_key, present_value =
      tenon.Attention<scale = 0.5>(q, k, v, bias, "", past_key, past_value, beam_idx)
  left = Sigmoid(mixed)
  right = Mul(mixed, x)
  y = Add(left, right)
})";

struct Side {
  Side(std::unique_ptr<DeviceProvider> device, bool float16_cache)
      : session(OpenInside(kDecoder, {.memory_limit = 256 << 20}, std::move(device))),
        state(StateAccess::Wrap(ValueOrThrow(
            session->CreateState({.capacity = 9000, .float16_cache = float16_cache}, nullptr)))) {}

  static NamedValues Feeds(int64_t past, int64_t count, const std::vector<int32_t>& beams) {
    const int64_t batch = std::ssize(beams);
    return {{"x", RandomFloats({batch, 2, count, 64}, past)},
            {"bias", RandomFloats({batch, 1, 1, past + count}, past)},
            {"beam_idx", MakeTensor<int32_t>({batch}, beams)}};
  }

  OrtValue Step(int64_t count, const std::vector<int32_t>& beams) {
    Request request = session->NewRequest();
    for (const auto& [name, feed] : Feeds(state.length(), count, beams)) {
      ThrowIfError(request.SetInput(name, feed));
    }
    ThrowIfError(request.SetOutput("y", {}));
    ThrowIfError(session->Run(request, {}, {.state = &state}));
    return *ValueOrThrow(request.Result("y"));
  }

  std::unique_ptr<Session> session;
  State state;
};

class SideBySide {
 public:
  SideBySide(std::unique_ptr<DeviceProvider> device, bool float16_cache)
      : name_(device->name()),
        tolerance_(float16_cache ? 2e-3 : 2e-5),
        cpu_(nullptr, float16_cache),
        device_(std::move(device), float16_cache) {}

  void Check() {
    ASSERT_THAT(device_.state.copied_inputs(), testing::IsEmpty());
    Step(40, {0});
    for (int token = 0; token < 6; ++token) Step(1, {0});
    Step(1, {0, 0, 0});
    for (const int32_t beam : {0, 2, 1, 1, 0}) Step(1, {beam, 0, 2});
    Both([](State& state) { state.Rewind(49); });
    Step(2, {0, 1, 2});
    Both([](State& state) { state.Reorder(std::vector<int64_t>{2, 0}); });
    Both([](State& state) { state = state.Fork(); });
    Step(1, {1, 1});
    EXPECT_THAT([&] { device_.Step(1, {0, 2}); }, Raises(ErrorCode::kInvalidArgument, "has 2"));

    // Long enough to cross a page of any device.
    const NamedValues pasts = {{"past_key", RandomFloats({2, 1, 8190, 64}, 1)},
                               {"past_value", RandomFloats({2, 1, 8190, 64}, 2)}};
    Both([&](State& state) { state.Load(pasts); });
    Step(1, {1, 0});
    Step(1, {1, 0, 1});
    CheckBytes();
  }

 private:
  void Both(absl::FunctionRef<void(State&)> change) {
    change(cpu_.state);
    change(device_.state);
    const NamedValues held = device_.state.Read();
    for (const auto& [name, expected] : cpu_.state.Read()) {
      EXPECT_TRUE(Near(held.at(name), expected, tolerance_)) << name;
    }
  }

  void Step(int64_t count, const std::vector<int32_t>& beams) {
    SCOPED_TRACE(absl::StrCat("at length ", cpu_.state.length()));
    EXPECT_TRUE(Near(device_.Step(count, beams), cpu_.Step(count, beams), tolerance_));
  }

  void CheckBytes() {
    State& state = device_.state;
    const auto held = [&] {
      return device_.session->Stats().devices.at(name_).current.state_bytes;
    };
    const MemoryPlan plan = ValueOrThrow(device_.session->Plan(
        {}, {.values = Side::Feeds(state.length(), 1, {0, 1, 2}), .state = &state}));
    Step(1, {0, 1, 2});
    EXPECT_EQ(plan.devices.at(name_).state_bytes, held());
    EXPECT_EQ(plan.state_bytes, state.bytes());
    const size_t whole = held();
    EXPECT_GE(whole, 3 * state.length() * 2 * 64 * 2);
    Both([](State& either) { either.Rewind(3); });
    EXPECT_LT(held(), whole);
    state.Reset();
    EXPECT_EQ(device_.session->Stats().current.state_bytes, 0);
  }

  std::string name_;
  double tolerance_;
  Side cpu_;
  Side device_;
};

}  // namespace

void CheckStateOn(absl::FunctionRef<std::unique_ptr<DeviceProvider>()> make_device) {
  for (const bool float16_cache : {false, true}) SideBySide(make_device(), float16_cache).Check();
}

}  // namespace tenon::test
