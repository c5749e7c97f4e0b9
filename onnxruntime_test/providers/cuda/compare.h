// Runs one node on a device and on the CPU.
#pragma once

#include "onnxruntime_test/support/kernel_test.h"

namespace tenon::test {

using Attributes = decltype(NodeCase::attributes);
using Device = const DeviceProvider&;

inline constexpr DataType kFloats[] = {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16};

// Fresh values on every call, so that what an earlier launch left in shared memory is never right.
OrtValue Random(DataType type, const Dims& shape, double low, double high);
OrtValue Random(DataType type, const Dims& shape);

// How far a float result may be from the CPU's, which rounds and orders its arithmetic otherwise.
// A narrow float may also round to the neighbouring value. Integers must always be equal.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};
inline constexpr Tolerance kExact;
inline constexpr Tolerance kRounding = {1e-6, 1e-5};
inline constexpr Tolerance kLongSum = {1e-5, 1e-5};

void Compare(Device device, const NodeCase& node, Tolerance tolerance = kExact);

}  // namespace tenon::test
