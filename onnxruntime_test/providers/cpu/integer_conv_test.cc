#include <gtest/gtest.h>

#include <random>

#include "onnxruntime_test/support/kernel_test.h"
#include "onnxruntime_test/support/plain_window.h"

namespace tenon::test {
namespace {

using enum DataType;

// Against a plain loop, on every target.
void ExpectExact(const PlainWindow& window) {
  constexpr int64_t kChannels = 3;
  constexpr int64_t kFilters = 2;
  constexpr double kZero = 77;
  Dims w_shape = {kFilters, kChannels};
  w_shape.append(window.kernel);
  const NodeCase node = {
      "ConvInteger",
      {RandomTensor(kUint8, window.InputShape(1, kChannels), 1, 0, 256),
       RandomTensor(kInt8, w_shape, 2, -128, 128), MakeTensor(kUint8, {}, {kZero})},
      window.Attributes()};

  const std::vector<double> x = Doubles(node.inputs[0]);
  const std::vector<double> w = Doubles(node.inputs[1]);
  const int64_t plane_size = Dims(window.input).Product();
  std::vector<double> y;
  for (int64_t filter = 0; filter < kFilters; ++filter) {
    for (const std::vector<int64_t>& taps : window.Reads()) {
      double& sum = y.emplace_back();
      size_t weight = filter * kChannels * taps.size();
      for (int64_t c = 0; c < kChannels; ++c) {
        for (const int64_t at : taps) {
          if (at != PlainWindow::kPadding) sum += (x[c * plane_size + at] - kZero) * w[weight];
          ++weight;
        }
      }
    }
  }
  const OrtValue expected = MakeTensor(kInt32, window.OutputShape(1, kFilters), y);
  ForEachSimdTarget([&] { EXPECT_TRUE(Near(Evaluate(node), expected)); });
}

TEST(ConvInteger, IsExactOnAssortedWindows) {
  for (const PlainWindow& window : AssortedWindows()) ExpectExact(window);
}

// Planes on both sides of one load's 16 bytes, and windows that lie wholly on padding.
TEST(ConvInteger, IsExactOnRandomWindows) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % most) + 1; };
    const int64_t rank = up_to(3);
    PlainWindow window;
    window.pads.resize(2 * rank);
    for (int64_t i = 0; i < rank; ++i) {
      window.input.push_back(up_to(40 / (rank * rank)));
      window.kernel.push_back(up_to(4));
      window.strides.push_back(up_to(3));
      window.dilations.push_back(up_to(3));
      const int64_t span = (window.kernel[i] - 1) * window.dilations[i] + 1;
      window.pads[i] = up_to(5) - 1;
      window.pads[rank + i] = std::max(up_to(5) - 1, span - window.input[i] - window.pads[i]);
    }
    ExpectExact(window);
  }
}

TEST(ConvInteger, TakesPadsFarLargerThanThePlane) {
  constexpr int64_t kFar = 1 << 30;
  ExpectExact({{3, 4, 5}, {2, 2, 2}, {kFar, kFar, kFar}, {1, 1, 1}, std::vector<int64_t>(6, kFar)});
}

}  // namespace
}  // namespace tenon::test
