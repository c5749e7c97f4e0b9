// Placement problems and their solutions as CSV, in the format that docs/packing.md describes.
// Failures throw std::runtime_error, with the file, the line and the cause.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "core/planner/intervals.h"

namespace tenon::cli {

// The greedy placement cannot be cut short, and its time is quadratic at worst.
inline constexpr size_t kMaxPackingRows = 100'000;

struct PackingProblem {
  std::vector<std::string> ids;  // Distinct, and one for each interval.
  std::vector<planner::Interval> intervals;
  std::vector<std::string> ignored_columns;  // Apart from `offset`.
};

// The result meets the planner's limit on the sum of sizes.
PackingProblem ReadProblem(const std::filesystem::path& path);

// An id may be any text. ReadProblem gives it back exactly, provided that the ids are distinct and
// no time is negative. An existing file is replaced only once the new one is complete.
void WriteProblem(const std::filesystem::path& path, std::span<const std::string> ids,
                  std::span<const planner::Interval> intervals);

// The same, with the column `offset`.
void WriteSolution(const std::filesystem::path& path, std::span<const std::string> ids,
                   std::span<const planner::Interval> intervals, std::span<const size_t> offsets);

}  // namespace tenon::cli
