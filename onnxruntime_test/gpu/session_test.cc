// Whole requests on the GPU.

#include <thread>
#include <vector>

#include "onnxruntime_test/gpu/gpu_test.h"
#include "onnxruntime_test/support/device_state.h"
#include "onnxruntime_test/support/onnx_text.h"
#include "tenon/session.h"

namespace tenon::test {
namespace {

using enum DataType;

class Session : public GpuTest {
 protected:
  // A copy of `tensor` on the device, `offset` bytes into its allocation.
  OrtValue Upload(const OrtValue& tensor, size_t offset) const {
    const Storage block =
        ValueOrThrow(gpu_->Allocate(Location::kDevice, offset + tensor.byte_size()));
    std::byte* data = static_cast<std::byte*>(block.get()) + offset;
    ThrowIfError(gpu_->Copy(data, tensor.data(), tensor.byte_size()));
    return OrtValue::Borrow(tensor.type(), tensor.shape(), data, Memory::kDevice, block);
  }

  OrtValue Download(const OrtValue& tensor) const {
    OrtValue copy = OrtValue::Allocate(tensor.type(), tensor.shape());
    ThrowIfError(gpu_->Copy(copy.data(), tensor.data(), tensor.byte_size()));
    return copy;
  }

  // Binds x, w and y to device memory that is aligned for one element and no better.
  void ExpectMisalignedRunMatches(std::string_view text, const Dims& x, const Dims& w) const {
    const std::vector<std::byte> model = ModelFromText(text);
    const NamedValues feeds = {{"x", RandomTensor(kFloat32, x, 1)},
                               {"w", RandomTensor(kFloat32, w, 2, -0.1, 0.1)}};
    const OrtValue expected = InferenceSession(model).Run(feeds)[0];
    for (const bool tf32 : {false, true}) {
      const InferenceSession session(model,
                                     {.providers = {Cuda({{"use_tf32", tf32 ? "1" : "0"}})}});
      IoBinding binding(session);
      for (const auto& [name, feed] : feeds) binding.BindInput(name, Upload(feed, sizeof(float)));
      binding.BindOutput("y",
                         Upload(RandomTensor(kFloat32, Dims(expected.shape()), 3), sizeof(float)));
      for (int run = 0; run < 3; ++run) {
        session.Run(binding);
        EXPECT_TRUE(Near(Download(binding.output("y")), expected, tf32 ? 3e-3 : 1e-5));
      }
    }
  }
};

TEST_F(Session, MultipliesMisalignedTensors) {
  ExpectMisalignedRunMatches(
      "g (float[M,K] x, float[K,N] w) => (float[M,N] y) { y = MatMul(x, w) }", {128, 256},
      {256, 64});
}

TEST_F(Session, ConvolvesMisalignedTensors) {
  ExpectMisalignedRunMatches(
      "g (float[1,32,16,16] x, float[32,32,3,3] w) => (float[1,32,14,14] y) { y = Conv(x, w) }",
      {1, 32, 16, 16}, {32, 32, 3, 3});
}

TEST_F(Session, ReportsABadIndexFromAReplayAndRecovers) {
  const InferenceSession session(
      ModelFromText("g (float[300] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"),
      {.providers = {Cuda()}});
  const OrtValue x = RandomTensor(kFloat32, {300}, 1);
  const OrtValue index = Ints({0});
  IoBinding binding(session);
  binding.BindInput("x", x);
  binding.BindInput("i", index);
  binding.BindOutput("y", OrtValue::Allocate(kFloat32, {1}));
  for (const int64_t i : {0, 1, 2, 300, 3}) {
    index.values<int64_t>()[0] = i;
    if (i == 300) {
      EXPECT_THAT([&] { session.Run(binding); },
                  testing::ThrowsMessage<Error>(testing::HasSubstr("index 300")));
    } else {
      session.Run(binding);
      EXPECT_EQ(binding.output("y").values<float>()[0], x.values<float>()[i]);
    }
  }
}

TEST_F(Session, KeepsAState) {
  CheckStateOn([] { return ValueOrThrow(LoadDeviceProvider(Cuda())); });
}

TEST_F(Session, ServesThreadsWithShapesOfTheirOwn) {
  const std::vector<std::byte> model = ModelFromText(R"(
      g (float[N,8,12,12] x, float[8,8,3,3] w) => (float[N,8,12,12] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)
        p = MatMul(x, x)
        s = Softmax(p)
        y = Add(c, s)
      })");
  const InferenceSession cpu(model);
  const InferenceSession session(model, {.providers = {Cuda()}});
  std::vector<std::jthread> threads(6);
  for (int t = 0; t < std::ssize(threads); ++t) {
    threads[t] = std::jthread([&, t] {
      for (int run = 0; run < 24; ++run) {
        const NamedValues feeds = {{"x", RandomTensor(kFloat32, {1 + t + run / 6, 8, 12, 12}, run)},
                                   {"w", RandomTensor(kFloat32, {8, 8, 3, 3}, t)}};
        EXPECT_TRUE(Near(session.Run(feeds)[0], cpu.Run(feeds)[0], 1e-4));
      }
    });
  }
}

TEST_F(Session, CapturesWhileOtherSessionsComeAndGo) {
  const std::vector<std::byte> model =
      ModelFromText("g (float[16,16] x) => (float[16,16] y) { p = MatMul(x, x) y = Add(p, x) }");
  const NamedValues feeds = {{"x", RandomTensor(kFloat32, {16, 16}, 1)}};
  const OrtValue expected = InferenceSession(model).Run(feeds)[0];
  std::vector<std::jthread> threads(6);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 50; ++round) {
        const InferenceSession session(model, {.providers = {Cuda()}});
        for (int run = 0; run < 3; ++run) EXPECT_TRUE(Near(session.Run(feeds)[0], expected, 1e-5));
      }
    });
  }
}

}  // namespace
}  // namespace tenon::test
