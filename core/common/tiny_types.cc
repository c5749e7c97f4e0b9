#include "core/common/tiny_types.h"

#include <algorithm>
#include <cmath>

namespace tenon {
namespace {

using enum DataType;

constexpr int kNone = -1;
constexpr int kPowerBias = 127;
constexpr int kPowerNaN = 0xFF;

struct FloatFormat {
  int mantissa_bits;
  int bias;
  int sign;     // Its bit.
  int largest;  // The codes of the next three, which are those of magnitudes, or else `sign`.
  int infinity;
  int nan;
};

FloatFormat FormatOf(DataType type) {
  switch (type) {
    case kFloat8E4M3FN:
      return {3, 7, 0x80, 0x7E, kNone, 0x7F};
    case kFloat8E4M3FNUZ:
      return {3, 8, 0x80, 0x7F, kNone, 0x80};
    case kFloat8E5M2:
      return {2, 15, 0x80, 0x7B, 0x7C, 0x7E};
    case kFloat8E5M2FNUZ:
      return {2, 16, 0x80, 0x7F, kNone, 0x80};
    default:
      return {1, 1, 0x8, 0x7, kNone, kNone};
  }
}

int EncodeFloat(const FloatFormat& format, double value, bool saturate) {
  const auto [mantissa_bits, bias, sign_bit, largest, infinity, nan] = format;
  const int sign = std::signbit(value) ? sign_bit : 0;
  if (std::isnan(value)) return nan == kNone ? 0 : nan | sign;
  const double magnitude = std::min(std::abs(value), 0x1p20);
  const int exponent = magnitude == 0 ? 1 - bias : std::max(std::ilogb(magnitude), 1 - bias);
  // A mantissa that rounds up to the next power carries into the exponent by itself.
  const int code =
      ((exponent + bias - 1) << mantissa_bits) +
      static_cast<int>(std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent)));
  if (code == 0 && nan == sign_bit) return 0;
  if (code <= largest) return code | sign;
  if (saturate || nan == kNone) return largest | sign;
  return (infinity != kNone ? infinity : nan) | sign;
}

int EncodePower(double value, const TinyRounding& rounding) {
  if (std::isnan(value)) return kPowerNaN;
  const double magnitude = std::clamp(std::abs(value), 0x1p-200, 0x1p200);
  const int exponent = std::ilogb(magnitude);
  const double mantissa = std::ldexp(magnitude, -exponent);
  const bool rises = rounding.power == TinyRounding::Power::kUp
                         ? mantissa > 1
                         : rounding.power == TinyRounding::Power::kNearest && mantissa >= 1.5;
  const int code = exponent + (rises ? 1 : 0) + kPowerBias;
  const int nearest = std::clamp(code, 0, kPowerNaN - 1);
  return code == nearest || rounding.saturate ? nearest : kPowerNaN;
}

}  // namespace

int StoredBits(DataType type) {
  if (type == kUint2 || type == kInt2) return 2;
  return IsTinyInteger(type) || type == kFloat4E2M1 ? 4 : BitsPerElement(type);
}

double DecodeTiny(DataType type, uint8_t bits) {
  const int count = 1 << StoredBits(type);
  const int code = bits & (count - 1);
  if (type == kInt4 || type == kInt2) return code < count / 2 ? code : code - count;
  if (IsTinyInteger(type)) return code;
  if (type == kFloat8E8M0) return code == kPowerNaN ? NAN : std::ldexp(1.0, code - kPowerBias);

  const FloatFormat format = FormatOf(type);
  const int magnitude = code & ~format.sign;
  const double sign = (code & format.sign) != 0 ? -1 : 1;
  if (magnitude == format.infinity) return sign * INFINITY;
  if (magnitude > format.largest || code == format.nan) return NAN;
  const int exponent = std::max(magnitude >> format.mantissa_bits, 1);
  const int mantissa = magnitude - ((exponent - 1) << format.mantissa_bits);
  return sign * std::ldexp(mantissa, exponent - format.bias - format.mantissa_bits);
}

uint8_t EncodeTiny(DataType type, double value, const TinyRounding& rounding) {
  if (type == kFloat8E8M0) return EncodePower(value, rounding);
  if (!IsTinyInteger(type)) return EncodeFloat(FormatOf(type), value, rounding.saturate);
  const int count = 1 << StoredBits(type);
  return std::isfinite(value) ? static_cast<int>(std::fmod(value, count)) & (count - 1) : 0;
}

}  // namespace tenon
