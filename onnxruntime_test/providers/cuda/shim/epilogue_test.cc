// The kernels that use the epilogue also call NVIDIA's libraries, so here it is launched directly.

#include "core/providers/cuda/epilogue.h"

#include <optional>
#include <utility>

#include "core/providers/cuda/prepare.h"
#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {
namespace {

using enum DataType;

TEST(Epilogue, MatchesTheCpu) {
  const std::pair<const char*, std::optional<UnaryFunction>> activations[] = {
      {"Identity", std::nullopt}, {"Relu", UnaryFunction::kRelu}, {"Gelu", UnaryFunction::kGelu}};
  const Dims shape = {3, 7, 131};
  for (CUstream_st schedule : {CUstream_st(), CUstream_st{.reversed = true, .max_blocks = 2}}) {
    for (const Dims& c_shape : {Dims{}, Dims{131}, Dims{7, 1}, shape}) {
      for (const auto& [name, activation] : activations) {
        const OrtValue y = RandomTensor(kFloat32, shape, 1);
        const OrtValue c = RandomTensor(kFloat32, c_shape, 2);
        const OrtValue expected = Evaluate({name, {Evaluate({"Sub", {y, c}})}});
        const cuda::Epilogue epilogue = {.walk = cuda::BroadcastWalk(TensorOf(y), TensorOf(c)),
                                         .adds = true,
                                         .scale = -1,
                                         .activation = activation};
        ASSERT_EQ(LaunchEpilogue(&schedule, epilogue, y.data(), c.data()), cudaSuccess);
        EXPECT_TRUE(Near(y, expected, 1e-6)) << name << " " << ToString(c_shape);
      }
    }
  }
}

}  // namespace
}  // namespace tenon::test
