#include "tools/cli/print.h"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace tenon::cli {
namespace {

// Fields may be added within a version. None is removed or changes its meaning.
constexpr int kJsonVersion = 1;

// A longer cell pushes only its own row to the right.
constexpr size_t kMaxColumnWidth = 60;

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppend(&result, "\\x", absl::Hex(c, absl::kZeroPad2));
    } else {
      result += c;
    }
  }
  return result;
}

void PrintTable(std::string_view title, Table rows) {
  if (rows.empty()) return;
  std::vector<size_t> widths;
  for (std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      if (row[i].size() <= kMaxColumnWidth) widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::cout << Printable(title) << '\n';
  for (std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      row[i].resize(std::max(widths[i], row[i].size()), ' ');
      absl::StrAppend(&line, "  ", row[i]);
    }
    std::cout << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

void PrintJson(Json report) {
  Json versioned = {{"version", kJsonVersion}};
  for (const auto& field : report.items()) versioned[field.key()] = std::move(field.value());
  // Names need not be valid UTF-8.
  std::cout << versioned.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace tenon::cli
