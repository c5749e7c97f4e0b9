// What the tests of a transformer's normalizations share.
#pragma once

#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "onnxruntime_test/providers/cpu/reference_math.h"

namespace tenon::test {

inline constexpr std::array kModelFloatTypes = {DataType::kFloat32, DataType::kFloat16,
                                                DataType::kBFloat16};

// Normalizes rows as long as `scale`: by their root mean square unless it `centres`. `bias` may
// have no value.
inline std::vector<double> PlainNorm(std::vector<double> x, bool centres, double epsilon,
                                     const OrtValue& scale, const OrtValue& bias = {}) {
  const std::vector<double> scales = Doubles(scale);
  const size_t size = scales.size();
  const std::vector<double> biases = bias.has_value() ? Doubles(bias) : std::vector<double>(size);
  for (size_t start = 0; start < x.size(); start += size) {
    const std::span row = std::span(x).subspan(start, size);
    double mean = 0;
    double variance = 0;
    for (const double element : row) mean += centres ? element / size : 0;
    for (const double element : row) variance += (element - mean) * (element - mean) / size;
    for (size_t i = 0; i < size; ++i) {
      row[i] = (row[i] - mean) / std::sqrt(variance + epsilon) * scales[i] + biases[i];
    }
  }
  return x;
}

// For inputs near 1 in size, so that one tolerance is both absolute and relative.
inline testing::AssertionResult Matches(const OrtValue& actual, DataType type, const Dims& shape,
                                        const std::vector<double>& expected) {
  return Near(actual, MakeTensor(type, shape, expected), ToleranceOf(type), ToleranceOf(type))
         << " in " << DataTypeName(type) << ToString(shape);
}

}  // namespace tenon::test
