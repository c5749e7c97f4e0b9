// `tenon pack`: places the buffers of a CSV file in one arena.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <optional>

namespace tenon::cli {

struct PackFlags {
  std::filesystem::path problem;
  std::filesystem::path output;
  std::optional<size_t> capacity;                                   // In bytes.
  std::chrono::milliseconds time_limit = std::chrono::seconds(10);  // Zero: only the greedy solver.
  bool json = false;
};

// Returns the exit status, or throws. The output is written only if it is valid and fits.
int Pack(const PackFlags& flags);

}  // namespace tenon::cli
