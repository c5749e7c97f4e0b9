#include "core/providers/cpu/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>
#include <vector>

namespace tenon::cpu {
namespace {

std::string Explain(int error) {
  std::array<PCRE2_UCHAR, 256> message = {};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR BytesOf(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern) {
  int error = 0;
  size_t offset = 0;
  Regex regex;
  regex.code_.reset(pcre2_compile(BytesOf(pattern), pattern.size(),
                                  PCRE2_UTF | PCRE2_DOLLAR_ENDONLY, &error, &offset, nullptr),
                    pcre2_code_free);
  if (regex.code_) return regex;
  return InvalidModel("\"", pattern, "\" is no regular expression: ", Explain(error));
}

absl::StatusOr<bool> Regex::Matches(std::string_view text) const {
  TENON_ASSIGN_OR_RETURN(const auto longest, Match(text, 0, PCRE2_ANCHORED));
  return longest && longest->size() == text.size();
}

absl::StatusOr<std::optional<std::string_view>> Regex::Find(std::string_view text,
                                                            size_t start) const {
  return Match(text, start, PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK);
}

absl::StatusOr<std::optional<std::string_view>> Regex::Match(std::string_view text, size_t start,
                                                             uint32_t options) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  // It holds the paths through the pattern that are open at once.
  int result = PCRE2_ERROR_DFA_WSSIZE;
  for (size_t size = 256; result == PCRE2_ERROR_DFA_WSSIZE && size <= size_t{1} << 20; size *= 8) {
    std::vector<int> workspace(size);
    result = pcre2_dfa_match(code_.get(), BytesOf(text), text.size(), start, options, match.get(),
                             nullptr, workspace.data(), size);
  }
  const bool is_not_utf8 = result <= PCRE2_ERROR_UTF8_ERR1 && result >= PCRE2_ERROR_UTF8_ERR21;
  if (result == PCRE2_ERROR_NOMATCH || is_not_utf8) return std::nullopt;
  if (result < 0) return InvalidArgument("cannot match the regular expression: ", Explain(result));
  const size_t* const ends = pcre2_get_ovector_pointer(match.get());
  return text.substr(ends[0], ends[1] - ends[0]);
}

}  // namespace tenon::cpu
