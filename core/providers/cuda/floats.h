#pragma once

#include <cstdint>

#include "tenon/data_type.h"

namespace tenon::cuda {

// Elements of any float type, for kernels that are compiled once for all of them.
struct Floats {
  void* data = nullptr;  // Null for an operand that is absent.
  DataType type = DataType::kFloat32;
};

}  // namespace tenon::cuda
