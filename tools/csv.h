// The fields and rows of CSV text, as spreadsheets read and write them.
#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"

namespace tenon::csv {

struct FormatError : std::runtime_error {
  template <typename... Parts>
  explicit FormatError(size_t line, const Parts&... parts)
      : std::runtime_error(absl::StrCat("line ", line, ": ", parts...)) {}
};

// The start of a field, for a message.
std::string Quoted(std::string_view field);

// A field that a spreadsheet shows as text: it neither runs it as a formula nor rewrites it as a
// value. DecodeText gives the text back from what a RowReader makes of that field.
std::string EncodeText(std::string_view text);
std::string DecodeText(std::string_view field);

struct Row {
  size_t line = 0;
  std::vector<std::string> fields;  // Without the empty ones at the end.
};

// Splits text as RFC 4180 does, but takes any line ending and drops the spaces around a field.
class RowReader {
 public:
  // `text` must outlive it.
  RowReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  // Skips empty rows. Throws FormatError.
  std::optional<Row> Next();

 private:
  bool EndsField(char c) const { return c == delimiter_ || c == '\r' || c == '\n'; }
  bool Consume(char c);
  void SkipSpaces();
  std::string Field();
  std::string QuotedField();

  std::string_view rest_;
  char delimiter_;
  size_t line_ = 1;
};

}  // namespace tenon::csv
