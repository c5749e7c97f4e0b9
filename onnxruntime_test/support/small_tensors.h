// Tensors whose elements tell where they came from, for tests of operators that move data.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {

inline OrtValue Floats(const Dims& shape, const std::vector<float>& values) {
  return MakeTensor<float>(shape, values);
}

inline OrtValue Int64s(const Dims& shape, const std::vector<int64_t>& values) {
  return MakeTensor<int64_t>(shape, values);
}

// The floats 0, 1, 2 and so on.
inline OrtValue Counting(const Dims& shape) {
  std::vector<float> values(shape.Product());
  std::iota(values.begin(), values.end(), 0.0F);
  return Floats(shape, values);
}

// Whether the node succeeds with exactly these outputs.
inline testing::AssertionResult Gives(NodeCase node, const std::vector<OrtValue>& expected) {
  node.outputs = static_cast<int>(expected.size());
  const auto actual = RunNode(node);
  if (!actual.ok()) return testing::AssertionFailure() << actual.status();
  for (size_t i = 0; i < expected.size(); ++i) {
    if (auto same = Near((*actual)[i], expected[i]); !same) return same << " in output " << i;
  }
  return testing::AssertionSuccess();
}

}  // namespace tenon::test
