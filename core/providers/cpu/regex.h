#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "core/common/status.h"

struct pcre2_real_code_8;

namespace tenon::cpu {

// A regular expression over UTF-8, which finds longest matches and never backtracks.
//
// ONNX specifies RE2's syntax, which PCRE2's includes. RE2 itself would need a newer C++ runtime
// than the one that another Python package may have loaded first.
class Regex {
 public:
  static absl::StatusOr<Regex> Compile(std::string_view pattern);

  // False for text that is not UTF-8.
  absl::StatusOr<bool> Matches(std::string_view text) const;
  // The first match from `start` on that is not empty. The text must be UTF-8.
  absl::StatusOr<std::optional<std::string_view>> Find(std::string_view text, size_t start) const;

 private:
  absl::StatusOr<std::optional<std::string_view>> Match(std::string_view text, size_t start,
                                                        uint32_t options) const;

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace tenon::cpu
