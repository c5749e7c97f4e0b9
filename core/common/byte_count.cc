#include "core/common/byte_count.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace tenon {

std::string FormatBytes(size_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, bytes == 1 ? " byte" : " bytes");
  constexpr std::string_view kPrefixes = "KMGTPE";
  const auto power = static_cast<int>(std::log2(bytes)) / 10;
  const double amount = std::ldexp(static_cast<double>(bytes), -10 * power);
  return absl::StrCat(std::round(amount * 10) / 10, " ", kPrefixes.substr(power - 1, 1), "iB");
}

absl::StatusOr<size_t> ParseBytes(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const size_t digits = std::min(lower.find_first_not_of("0123456789."), lower.size());
  std::string_view unit = absl::StripLeadingAsciiWhitespace(std::string_view(lower).substr(digits));
  double scale = 1;
  if (const size_t prefix = std::string_view("kmgt").find(unit.empty() ? ' ' : unit[0]);
      prefix != std::string_view::npos) {
    unit.remove_prefix(1);
    scale = std::pow(unit == "b" ? 1000 : 1024, prefix + 1);
    if (unit.starts_with('i')) unit.remove_prefix(1);
  }
  double amount = 0;
  if (!absl::SimpleAtod(lower.substr(0, digits), &amount) || amount * scale >= 0x1p62 ||
      !(unit.empty() || unit == "b" || unit == "bytes") ||
      (scale == 1 && amount != std::floor(amount))) {
    return InvalidArgument("\"", text, "\" is not a size such as 400MiB, 1.5GB or 1048576");
  }
  return static_cast<size_t>(std::llround(amount * scale));
}

}  // namespace tenon
