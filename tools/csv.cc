#include "tools/csv.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace tenon::csv {
namespace {

constexpr size_t kMaxFields = 16'384;  // A spreadsheet's full width.

bool HasOnly(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == std::string_view::npos;
}

// Whether text is written after an apostrophe, because a spreadsheet would run it as a formula or
// rewrite it as a value. Text that looks marked already is marked again, so reading can undo it.
bool NeedsMark(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of('\''), text.size()));
  text = absl::StripAsciiWhitespace(text);
  if (text.empty() || absl::StrContains("=+-@", text.front())) return true;
  // Short whole numbers show as they are written.
  if (HasOnly(text, "0123456789"))
    return text.size() > 11 || (text.size() > 1 && text.front() == '0');
  if (absl::EqualsIgnoreCase(text, "true") || absl::EqualsIgnoreCase(text, "false")) return true;
  return !absl::ascii_isalpha(text.front()) && HasOnly(text, "0123456789.,:/+-eE%$() ");
}

}  // namespace

std::string Quoted(std::string_view field) {
  constexpr size_t kShown = 60;
  return absl::StrCat("\"", field.substr(0, kShown), field.size() > kShown ? "...\"" : "\"");
}

std::string EncodeText(std::string_view text) {
  std::string field = absl::StrCat(NeedsMark(text) ? "'" : "", text);
  if (field.find_first_of(",;\t|\"\r\n") == std::string::npos &&
      absl::StripAsciiWhitespace(field) == field) {
    return field;
  }
  return absl::StrCat("\"", absl::StrReplaceAll(field, {{"\"", "\"\""}}), "\"");
}

std::string DecodeText(std::string_view field) {
  return std::string(field.starts_with('\'') && NeedsMark(field) ? field.substr(1) : field);
}

std::optional<Row> RowReader::Next() {
  while (!rest_.empty()) {
    Row row = {.line = line_};
    do {
      if (row.fields.size() == kMaxFields) {
        throw FormatError(row.line, "has more than ", kMaxFields, " fields");
      }
      row.fields.push_back(Field());
    } while (Consume(delimiter_));
    Consume('\r');
    Consume('\n');
    ++line_;
    while (!row.fields.empty() && row.fields.back().empty()) row.fields.pop_back();
    if (!row.fields.empty()) return row;
  }
  return std::nullopt;
}

bool RowReader::Consume(char c) {
  if (!rest_.starts_with(c)) return false;
  rest_.remove_prefix(1);
  return true;
}

void RowReader::SkipSpaces() {
  while (Consume(' ') || (delimiter_ != '\t' && Consume('\t'))) {
  }
}

std::string RowReader::Field() {
  SkipSpaces();
  if (Consume('"')) return QuotedField();
  const auto end = std::ranges::find_if(rest_, [&](char c) { return EndsField(c); });
  const std::string_view field(rest_.begin(), end);
  rest_.remove_prefix(field.size());
  return std::string(absl::StripTrailingAsciiWhitespace(field));
}

std::string RowReader::QuotedField() {
  const size_t opened = line_;
  std::string field;
  while (true) {
    if (rest_.empty()) throw FormatError(opened, "a quote is never closed");
    const char c = rest_.front();
    rest_.remove_prefix(1);
    if (c == '"' && !Consume('"')) break;
    if (c == '\n' || (c == '\r' && !rest_.starts_with('\n'))) ++line_;
    field += c;
  }
  SkipSpaces();
  if (!rest_.empty() && !EndsField(rest_.front())) {
    throw FormatError(opened, "text follows the quoted field ", Quoted(field),
                      ". Double each quote inside a field.");
  }
  return field;
}

}  // namespace tenon::csv
