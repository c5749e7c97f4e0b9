// Runs one node's kernel outside any plan, and holds it to the kernel contract.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/framework/ort_value.h"
#include "core/framework/provider.h"
#include "core/graph/graph.h"

namespace tenon::test {

template <typename T>
OrtValue MakeTensor(const Dims& shape, const std::vector<T>& values) {
  OrtValue tensor = OrtValue::Allocate(kDataTypeOf<T>, shape);
  EXPECT_EQ(static_cast<int64_t>(values.size()), shape.Product());
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

// A list of int64, as shapes and axes are.
OrtValue Ints(const std::vector<int64_t>& values);

// Converts `values` to any element type.
OrtValue MakeTensor(DataType type, const Dims& shape, const std::vector<double>& values);

// Uniform in [low, high), and rounded down for integers.
OrtValue RandomTensor(DataType type, const Dims& shape, uint32_t seed, double low = -1,
                      double high = 1);

// The elements of a host tensor of any type.
std::vector<double> Doubles(const OrtValue& tensor);

// Same type and shape, and |actual - expected| <= absolute + relative * |expected| throughout.
// NaN matches NaN. Sequences are compared element by element.
testing::AssertionResult Near(const OrtValue& actual, const OrtValue& expected, double absolute = 0,
                              double relative = 0);

struct NodeCase {
  std::string op_type;
  std::vector<OrtValue> inputs;  // No value: omitted.
  std::map<std::string, Attribute, std::less<>> attributes;
  int outputs = 1;
  int opset = 21;
  InputSet constants;  // The inputs that the kernel is told are constant.
};

// Applies the operator's rules and runs its kernel, on the CPU unless `device` is given.
//
// Outputs and scratch start as rubbish, and every buffer has guard bytes at both ends. The kernel
// runs again on three threads, in place for each input that allows it, and with scattered strides
// on the inputs that take them. A trampled guard or input, or bits that differ between those runs,
// give an Internal error. On a device, whose libraries choose by stride, the strided run need only
// be close.
absl::StatusOr<std::vector<OrtValue>> RunNode(const NodeCase& node,
                                              const DeviceProvider* device = nullptr);

// The first output on the CPU; throws if the node fails.
OrtValue Evaluate(const NodeCase& node);

// Calls `body` once for each Highway target that was compiled and that this machine has. Kernels
// must be made inside it.
void ForEachSimdTarget(const std::function<void()>& body);

// Matches a Status or StatusOr that failed with this text in its message.
MATCHER_P(FailsWith, text, "") {
  absl::Status status;
  if constexpr (requires { arg.status(); }) {
    status = arg.status();
  } else {
    status = arg;
  }
  *result_listener << status;
  return !status.ok() && status.message().find(text) != std::string_view::npos;
}

}  // namespace tenon::test
