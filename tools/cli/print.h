// What the subcommands' reports share.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::cli {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

// `text` with its control characters escaped, so that a model cannot command the terminal.
std::string Printable(std::string_view text);

// Prints the title and the rows in aligned columns, unless there are no rows.
void PrintTable(std::string_view title, Table rows);

// Prints the object `report` on one line, after the version of the format.
void PrintJson(Json report);

}  // namespace tenon::cli
