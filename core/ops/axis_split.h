#pragma once

#include <cstdint>

#include "core/common/dims.h"

namespace tenon {

// A dense tensor seen as [outer, length, inner], for an operator that works along the middle.
struct AxisSplit {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  // Axes [first, last) make the middle.
  static AxisSplit Of(const Dims& shape, int first, int last) {
    return {shape.Product(0, first), shape.Product(first, last), shape.Product(last, shape.size())};
  }
};

}  // namespace tenon
