// What the tests of the mathematical operators share: plain loops work in double, and are held
// against every element type.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/common/shape.h"
#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

inline constexpr std::array kFloatTypes = {DataType::kFloat32, DataType::kFloat64,
                                           DataType::kFloat16, DataType::kBFloat16};
inline constexpr std::array kSignedTypes = {DataType::kInt8, DataType::kInt16, DataType::kInt32,
                                            DataType::kInt64};
inline constexpr std::array kUnsignedTypes = {DataType::kUint8, DataType::kUint16,
                                              DataType::kUint32, DataType::kUint64};

// A few units in the last place of float and double, and one of the narrow types.
inline double ToleranceOf(DataType type) {
  switch (type) {
    case DataType::kFloat32:
      return 6e-7;
    case DataType::kFloat64:
      return 1e-14;
    case DataType::kFloat16:
      return 1e-3;
    case DataType::kBFloat16:
      return 8e-3;
    default:
      return 0;
  }
}

inline OrtValue List(DataType type, const std::vector<double>& values) {
  return MakeTensor(type, {std::ssize(values)}, values);
}

// Where element `position` of a tensor of `shape` lies in one that broadcasts to it.
inline int64_t BroadcastIndex(int64_t position, const Dims& shape, const Dims& smaller) {
  int64_t index = 0;
  int64_t stride = 1;
  for (int back = 1; back <= smaller.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    const int64_t own_size = smaller[smaller.size() - back];
    index += position % size % own_size * stride;
    position /= size;
    stride *= own_size;
  }
  return index;
}

}  // namespace tenon::test
