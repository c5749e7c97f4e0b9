#include "tools/cli/packing_csv.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/common/files.h"
#include "tools/csv.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;
using csv::FormatError;
using csv::Quoted;
using csv::Row;
using csv::RowReader;

constexpr size_t kMaxFileBytes = size_t{64} << 20;
constexpr int kMaxRowsAboveHeader = 100;
constexpr std::string_view kDelimiters = ",;\t|";

enum Column { kId, kLower, kUpper, kSize };
constexpr std::array<std::string_view, 4> kColumns = {"id", "lower", "upper", "size"};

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
  const bool whole = rest.empty() ||
                     (absl::StrContains(".,", rest.front()) &&
                      rest.find_first_not_of('0', 1) == std::string_view::npos && rest.size() != 4);
  if (error != std::errc() || !whole) {
    throw fault("is not a plain whole number. Write digits only: no separator, exponent or unit.");
  }
  return value;
}

PackingProblem Parse(std::string_view text) {
  auto [header, reader] = FindHeader(text);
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

    std::string id = csv::DecodeText(field(kId));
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

std::string Fields(std::string_view id, const planner::Interval& interval) {
  return absl::StrCat(csv::EncodeText(id), ",", interval.lower, ",", interval.upper, ",",
                      interval.size);
}

}  // namespace

PackingProblem ReadProblem(const fs::path& path) {
  const absl::StatusOr<std::string> text = ReadTextFile(path, kMaxFileBytes);
  ThrowIfError(At(path.native(), text.status()));
  try {
    return Parse(*text);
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
  ThrowIfError(WriteFile(path, text));
}

void WriteSolution(const fs::path& path, std::span<const std::string> ids,
                   std::span<const planner::Interval> intervals, std::span<const size_t> offsets) {
  std::string text = "id,lower,upper,size,offset\n";
  for (size_t i = 0; i < ids.size(); ++i) {
    absl::StrAppend(&text, Fields(ids[i], intervals[i]), ",", offsets[i], "\n");
  }
  ThrowIfError(WriteFile(path, text));
}

}  // namespace tenon::cli
