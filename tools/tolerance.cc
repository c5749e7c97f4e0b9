#include "tools/tolerance.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/common/files.h"
#include "core/common/log.h"
#include "core/common/status.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFileBytes = size_t{1} << 20;
constexpr std::string_view kAbsolute = "per_sample_tolerance";
constexpr std::string_view kRelative = "relative_per_sample_tolerance";
constexpr std::string_view kClamp = "post_processing";

std::string ReadText(const fs::path& file) {
  absl::StatusOr<std::string> text = ReadTextFile(file, kMaxFileBytes);
  ThrowIfError(At(file.native(), text.status()));
  return *std::move(text);
}

// Without the separators, quotes and blanks at its ends.
std::string_view Trim(std::string_view text) {
  constexpr std::string_view kPunctuation = " \t:=,;|\"'";
  text.remove_prefix(std::min(text.find_first_not_of(kPunctuation), text.size()));
  return text.substr(0, text.find_last_not_of(kPunctuation) + 1);
}

absl::StatusOr<double> ParseValue(std::string_view key, std::string_view text) {
  if (key == kClamp) {
    bool clamp = false;
    if (absl::SimpleAtob(text, &clamp)) return clamp;
    return InvalidArgument(key, " must be true or false, not \"", text, "\"");
  }
  // "0,001" can only have a decimal comma. "1,000" could be read in two ways, and is refused.
  const bool decimal_comma = text.starts_with("0,") || absl::StrContainsIgnoreCase(text, 'e');
  const std::string digits = absl::StrReplaceAll(text, {{",", decimal_comma ? "." : ","}});
  double value = 0;
  if (absl::SimpleAtod(digits, &value) && std::isfinite(value) && value >= 0) return value;
  return InvalidArgument(key, " must be a number that is not negative, such as 1e-3, not \"", text,
                         "\"");
}

// Adds the line's setting, if it has one, to `settings`.
absl::Status ParseLine(std::string_view line, const std::string& place,
                       std::map<std::string_view, double>& settings) {
  line = Trim(line.substr(0, std::min(line.find('#'), line.find("//"))));
  const std::string spelling =
      absl::StrReplaceAll(absl::AsciiStrToLower(line), {{" ", "_"}, {"-", "_"}});
  for (const std::string_view key : {kAbsolute, kRelative, kClamp}) {
    if (!spelling.starts_with(key)) continue;
    TENON_ASSIGN_OR_RETURN(const double value, ParseValue(key, Trim(line.substr(key.size()))));
    if (settings.emplace(key, value).first->second == value) return absl::OkStatus();
    return InvalidArgument(key, " was already set to another value");
  }
  // A title or a misspelt key. Only the writer knows which.
  if (!line.empty()) {
    Log(Severity::kWarning, place, ": ignored \"", line, "\"; the keys are ", kAbsolute, ", ",
        kRelative, " and ", kClamp);
  }
  return absl::OkStatus();
}

}  // namespace

Tolerance ReadTolerance(const TestCase& test_case, Tolerance fallback) {
  std::map<std::string_view, double> settings;
  for (const fs::path& file : ListFolder(fs::absolute(test_case.model).parent_path())) {
    if (!absl::EqualsIgnoreCase(file.filename().string(), "config.txt")) continue;
    const std::string text = absl::StrReplaceAll(ReadText(file), {{"\r\n", "\n"}, {"\r", "\n"}});
    int number = 0;
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      const std::string place = absl::StrCat(file.string(), ":", ++number);
      ThrowIfError(At(place, ParseLine(line, place, settings)));
    }
  }
  if (settings.contains(kAbsolute)) fallback.absolute = settings[kAbsolute];
  if (settings.contains(kRelative)) fallback.relative = settings[kRelative];
  if (settings.contains(kClamp)) fallback.clamp_to_pixels = settings[kClamp] != 0;
  return fallback;
}

SuiteTolerances SuiteTolerances::Read(const fs::path& file) {
  std::string place = file.string();
  try {
    const auto json = nlohmann::json::parse(ReadText(file), nullptr, /*allow_exceptions=*/true,
                                            /*ignore_comments=*/true);
    const auto read = [&](const char* key, const auto& fallback) {
      place = absl::StrCat(file.string(), ": ", key);
      return json.value(key, fallback);
    };
    SuiteTolerances suite({read("atol_default", 1e-5), read("rtol_default", 1e-3)});
    suite.absolute_ = read("atol_overrides", suite.absolute_);
    suite.relative_ = read("rtol_overrides", suite.relative_);
    return suite;
  } catch (const nlohmann::json::exception& error) {
    throw Error(ErrorCode::kInvalidArgument, place + ": " + error.what());
  }
}

Tolerance SuiteTolerances::For(const TestCase& test_case) const {
  const std::string folder = FolderNameOf(test_case.model);
  return {absolute_.contains(folder) ? absolute_.at(folder) : common_.absolute,
          relative_.contains(folder) ? relative_.at(folder) : common_.relative};
}

}  // namespace tenon
