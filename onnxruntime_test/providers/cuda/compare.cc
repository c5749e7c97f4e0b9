#include "onnxruntime_test/providers/cuda/compare.h"

#include <cstring>

#include "core/ops/type_class.h"

namespace tenon::test {
namespace {

using enum DataType;

testing::AssertionResult Matches(const OrtValue& actual, const OrtValue& expected,
                                 Tolerance tolerance) {
  const DataType type = expected.type();
  if (tolerance.relative > 0 && type == kFloat16) tolerance.relative += 0x1p-10;
  if (tolerance.relative > 0 && type == kBFloat16) tolerance.relative += 0x1p-7;
  const auto near = Near(actual, expected, tolerance.absolute, tolerance.relative);
  if (!near || IsFloatingPoint(type) || expected.byte_size() == 0) return near;
  // Near compares doubles, which cannot tell large integers apart.
  return testing::AssertionResult(
      std::memcmp(actual.data(), expected.data(), expected.byte_size()) == 0);
}

}  // namespace

OrtValue Random(DataType type, const Dims& shape, double low, double high) {
  static uint32_t seed = 0;
  return RandomTensor(type, shape, ++seed, low, high);
}

OrtValue Random(DataType type, const Dims& shape) {
  if (IsFloatingPoint(type)) return Random(type, shape, -3, 3);
  if (type == kBool) return Random(type, shape, 0, 2);
  return Random(type, shape, type == kInt32 || type == kInt64 ? -100 : 0, 100);
}

void Compare(Device device, const NodeCase& node, Tolerance tolerance) {
  std::string description = node.op_type;
  for (const OrtValue& input : node.inputs) {
    if (input.has_value()) absl::StrAppend(&description, " ", input.type(), Dims(input.shape()));
  }
  SCOPED_TRACE(description);
  const auto expected = RunNode(node);
  ASSERT_TRUE(expected.ok()) << "on the CPU: " << expected.status();
  const auto actual = RunNode(node, &device);
  ASSERT_TRUE(actual.ok()) << actual.status();
  for (size_t i = 0; i < expected->size(); ++i) {
    EXPECT_TRUE(Matches((*actual)[i], (*expected)[i], tolerance)) << "output " << i;
  }
}

}  // namespace tenon::test
