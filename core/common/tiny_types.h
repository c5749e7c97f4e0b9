// The floats of 8 bits or fewer, and the integers of fewer than 8. In memory, each element has a
// byte to itself, in the low bits.
#pragma once

#include <cstdint>

#include "tenon/data_type.h"

namespace tenon {

constexpr bool IsTiny(DataType type) {
  return type >= DataType::kFloat8E4M3FN && type <= DataType::kInt2;
}
constexpr bool IsTinyInteger(DataType type) {
  using enum DataType;
  return type == kUint4 || type == kInt4 || type == kUint2 || type == kInt2;
}

// The width of an element in a file, where those of less than a byte are packed.
int StoredBits(DataType type);

// Cast's attributes.
struct TinyRounding {
  enum class Power { kUp, kDown, kNearest };

  bool saturate = true;
  Power power = Power::kUp;  // For float8e8m0, which has only powers of two.
};

double DecodeTiny(DataType type, uint8_t bits);
// Integers are truncated and wrap.
uint8_t EncodeTiny(DataType type, double value, const TinyRounding& rounding = {});

}  // namespace tenon
