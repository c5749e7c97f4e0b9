#include "tools/cli/packing_csv.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFileMiB = 64;
constexpr size_t kMaxFields = 16'384;  // A spreadsheet's full width.
constexpr int kMaxRowsAboveHeader = 100;
constexpr std::string_view kDelimiters = ",;\t|";
constexpr std::string_view kDigits = "0123456789";

enum Column { kId, kLower, kUpper, kSize };
constexpr std::array<std::string_view, 4> kColumns = {"id", "lower", "upper", "size"};

// A fault in the text. ReadProblem adds the file's name.
struct FormatError : std::runtime_error {
  template <typename... Parts>
  explicit FormatError(size_t line, const Parts&... parts)
      : std::runtime_error(absl::StrCat("line ", line, ": ", parts...)) {}
};

std::string Quoted(std::string_view text) {
  constexpr size_t kShown = 60;
  return absl::StrCat("\"", text.substr(0, kShown), text.size() > kShown ? "...\"" : "\"");
}

bool HasOnly(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == std::string_view::npos;
}

// Whether an id is written after an apostrophe, because a spreadsheet would run it as a formula or
// rewrite it as a value. An id that looks marked already is marked again, so reading can undo it.
bool NeedsMark(std::string_view id) {
  id.remove_prefix(std::min(id.find_first_not_of('\''), id.size()));
  id = absl::StripAsciiWhitespace(id);
  if (id.empty() || absl::StrContains("=+-@", id.front())) return true;
  // Short whole numbers, the usual ids, show as they are written.
  if (HasOnly(id, kDigits)) return id.size() > 11 || (id.size() > 1 && id.front() == '0');
  if (absl::EqualsIgnoreCase(id, "true") || absl::EqualsIgnoreCase(id, "false")) return true;
  return !absl::ascii_isalpha(id.front()) && HasOnly(id, "0123456789.,:/+-eE%$() ");
}

std::string EncodeId(std::string_view id) {
  std::string field = absl::StrCat(NeedsMark(id) ? "'" : "", id);
  if (field.find_first_of(",;\t|\"\r\n") == std::string::npos &&
      absl::StripAsciiWhitespace(field) == field) {
    return field;
  }
  return absl::StrCat("\"", absl::StrReplaceAll(field, {{"\"", "\"\""}}), "\"");
}

std::string DecodeId(std::string_view field) {
  return std::string(field.starts_with('\'') && NeedsMark(field) ? field.substr(1) : field);
}

struct Row {
  size_t line = 0;
  std::vector<std::string> fields;  // Without the empty ones at the end.
};

// Splits text as RFC 4180 does, but takes any line ending and drops the spaces around a field.
class RowReader {
 public:
  RowReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  // Skips empty rows.
  std::optional<Row> Next() {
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

 private:
  bool EndsField(char c) const { return c == delimiter_ || c == '\r' || c == '\n'; }

  bool Consume(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void SkipSpaces() {
    while (Consume(' ') || (delimiter_ != '\t' && Consume('\t'))) {
    }
  }

  std::string Field() {
    SkipSpaces();
    if (Consume('"')) return QuotedField();
    const auto end = std::ranges::find_if(rest_, [&](char c) { return EndsField(c); });
    const std::string_view field(rest_.begin(), end);
    rest_.remove_prefix(field.size());
    return std::string(absl::StripTrailingAsciiWhitespace(field));
  }

  std::string QuotedField() {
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

  std::string_view rest_;
  char delimiter_;
  size_t line_ = 1;
};

bool Names(std::string_view field, std::string_view column) {
  return absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(field), column);
}

// Not "sum", which is a likely name for a tensor.
bool NamesATotal(std::string_view id) { return Names(id, "total") || Names(id, "grand total"); }

size_t CountColumns(const Row& row) {
  return std::ranges::count_if(kColumns, [&](std::string_view column) {
    return std::ranges::any_of(row.fields, [&](const auto& field) { return Names(field, column); });
  });
}

// The first row that names the most columns, and a reader of the rows below it. The delimiter is
// whichever reveals that row, so a title or the data cannot mislead.
std::pair<Row, RowReader> FindHeader(std::string_view text) {
  std::optional<std::pair<Row, RowReader>> best;
  size_t most = 0;
  for (const char delimiter : kDelimiters) {
    RowReader reader(text, delimiter);
    for (int i = 0; i <= kMaxRowsAboveHeader && most < kColumns.size(); ++i) {
      std::optional<Row> row;
      try {
        row = reader.Next();
      } catch (const FormatError&) {
        continue;  // A title, or the wrong delimiter. A fault in the data will be met again.
      }
      if (!row) break;
      if (const size_t count = CountColumns(*row); count > most) {
        most = count;
        best.emplace(*std::move(row), reader);
      }
    }
  }
  if (!best) {
    throw FormatError(1, "found no header. Start the file with the line id,lower,upper,size.");
  }
  return *std::move(best);
}

// Where each of kColumns is among the fields.
std::array<size_t, kColumns.size()> LocateColumns(const Row& header) {
  std::array<size_t, kColumns.size()> places = {};
  for (size_t c = 0; c < kColumns.size(); ++c) {
    const auto names = [&](const std::string& field) { return Names(field, kColumns[c]); };
    const auto count = std::ranges::count_if(header.fields, names);
    if (count != 1) {
      throw FormatError(header.line, "the header has ", count == 0 ? "no" : "more than one",
                        " column ", Quoted(kColumns[c]), ". It needs id, lower, upper and size.");
    }
    places[c] = std::ranges::find_if(header.fields, names) - header.fields.begin();
  }
  return places;
}

int64_t ParseNumber(std::string_view field, Column column, size_t line) {
  const auto fault = [&](std::string_view what) {
    return FormatError(line, kColumns[column], " ", Quoted(field), " ", what);
  };
  const std::string_view text = absl::StripPrefix(absl::StripAsciiWhitespace(field), "+");
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc::invalid_argument && text.starts_with('-')) throw fault("is negative");
  if (error == std::errc::result_out_of_range) throw fault("is too large: the limit is 2^63 - 1");
  // 12.0 and 12,00 are twelve, but 12.000 and 12,000 may be twelve thousand.
  const std::string_view rest = text.substr(end - text.data());
  const bool whole = rest.empty() || (absl::StrContains(".,", rest.front()) &&
                                      HasOnly(rest.substr(1), "0") && rest.size() != 4);
  if (error != std::errc() || !whole) {
    throw fault("is not a plain whole number. Write digits only: no separator, exponent or unit.");
  }
  return value;
}

PackingProblem Parse(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw FormatError(1, "the text is UTF-16. Save it as CSV in UTF-8.");
  }
  if (text.starts_with("PK\3\4")) {
    throw FormatError(1, "this is a workbook or an archive. Save it as CSV.");
  }
  auto [header, reader] = FindHeader(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  const auto places = LocateColumns(header);

  PackingProblem problem;
  for (size_t i = 0; i < header.fields.size(); ++i) {
    const std::string& name = header.fields[i];
    if (name.empty() || Names(name, "offset") || std::ranges::count(places, i) > 0) continue;
    problem.ignored_columns.push_back(name);
  }
  std::unordered_map<std::string, size_t> line_of_id;
  uint64_t total_size = 0;
  while (const std::optional<Row> row = reader.Next()) {
    const size_t line = row->line;
    if (problem.ids.size() == kMaxPackingRows) {
      throw FormatError(line, "a problem may have at most ", kMaxPackingRows, " buffers");
    }
    if (row->fields.size() > header.fields.size()) {
      throw FormatError(line, "has ", row->fields.size(), " fields, but the header has ",
                        header.fields.size(), ". Quote a field that holds the delimiter.");
    }
    const auto field = [&](Column column) -> std::string_view {
      if (places[column] >= row->fields.size() || row->fields[places[column]].empty()) {
        throw FormatError(line, "has no value for ", Quoted(kColumns[column]));
      }
      return row->fields[places[column]];
    };
    const auto number = [&](Column column) { return ParseNumber(field(column), column, line); };

    std::string id = DecodeId(field(kId));
    const planner::Interval interval = {number(kLower), number(kUpper),
                                        static_cast<size_t>(number(kSize))};
    if (interval.upper < interval.lower) {
      throw FormatError(line, "upper ", interval.upper, " is less than lower ", interval.lower);
    }
    if (problem.ids.size() > 1 && interval.size == total_size && NamesATotal(id)) {
      throw FormatError(line, Quoted(id), " looks like a row of totals. Delete or rename it.");
    }
    total_size += interval.size;
    if (total_size > planner::kMaxTotalSize) {
      throw FormatError(line, "the sizes add up to more than 2^60 bytes");
    }
    if (const auto [earlier, added] = line_of_id.emplace(id, line); !added) {
      throw FormatError(line, "id ", Quoted(id), " is already on line ", earlier->second);
    }
    problem.ids.push_back(std::move(id));
    problem.intervals.push_back(interval);
  }
  return problem;
}

// In pieces, because a pipe does not tell its size.
std::string ReadFile(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 16> piece;
  while (file.read(piece.data(), piece.size()).gcount() > 0) {
    text.append(piece.data(), file.gcount());
    if (text.size() > kMaxFileMiB << 20) {
      throw std::runtime_error(
          absl::StrCat(path.string(), ": a problem may be at most ", kMaxFileMiB, " MiB"));
    }
  }
  if (!file.eof()) {
    const char* cause = std::strerror(errno);
    throw std::runtime_error(absl::StrCat("cannot read ", path.string(), ": ", cause));
  }
  return text;
}

void WriteFile(const fs::path& path, std::string_view text) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  // A rename would replace a pipe, a device or a link, instead of writing to it.
  const bool direct = fs::exists(status) && !fs::is_regular_file(status);
  const fs::path target = fs::is_regular_file(status) ? fs::canonical(path) : path;
  const fs::path written =
      direct ? target : fs::path(absl::StrCat(target.string(), ".", getpid(), ".partial"));

  std::ofstream file(written, std::ios::binary);
  file << text;
  file.close();
  std::error_code error(file ? 0 : errno, std::generic_category());
  if (!direct) {
    if (fs::exists(status)) fs::permissions(written, status.permissions(), ignored);
    if (file) fs::rename(written, target, error);
    fs::remove(written, ignored);
  }
  if (!file || error) {
    throw std::runtime_error(absl::StrCat("cannot write ", path.string(), ": ", error.message()));
  }
}

std::string Fields(std::string_view id, const planner::Interval& interval) {
  return absl::StrCat(EncodeId(id), ",", interval.lower, ",", interval.upper, ",", interval.size);
}

}  // namespace

PackingProblem ReadProblem(const fs::path& path) {
  try {
    return Parse(ReadFile(path));
  } catch (const FormatError& error) {
    throw std::runtime_error(absl::StrCat(path.string(), ": ", error.what()));
  }
}

void WriteProblem(const fs::path& path, std::span<const std::string> ids,
                  std::span<const planner::Interval> intervals) {
  std::string text = "id,lower,upper,size\n";
  for (size_t i = 0; i < ids.size(); ++i) {
    absl::StrAppend(&text, Fields(ids[i], intervals[i]), "\n");
  }
  WriteFile(path, text);
}

void WriteSolution(const fs::path& path, std::span<const std::string> ids,
                   std::span<const planner::Interval> intervals, std::span<const size_t> offsets) {
  std::string text = "id,lower,upper,size,offset\n";
  for (size_t i = 0; i < ids.size(); ++i) {
    absl::StrAppend(&text, Fields(ids[i], intervals[i]), ",", offsets[i], "\n");
  }
  WriteFile(path, text);
}

}  // namespace tenon::cli
