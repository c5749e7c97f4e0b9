#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "core/planner/intervals.h"

namespace tenon::planner {

struct SearchOptions {
  // Stop as soon as a placement needs no more bytes than this.
  std::optional<size_t> capacity;
  // Counted from the call. One greedy placement is always finished, so zero asks for that alone.
  std::chrono::duration<double> time_limit = std::chrono::seconds(10);
};

struct Solution {
  std::vector<size_t> offsets;  // Sums of sizes. An empty interval is at 0.
  size_t bytes = 0;
  bool optimal = false;  // No smaller arena exists.
};

// The search's memory grows with the pairs of buffers that are alive together. A problem with more
// than this gets the best of a few greedy placements, whose memory is linear.
inline constexpr size_t kMaxSearchedPairs = 8'000'000;

// Places the largest buffer first in the tightest gap, then searches on the calling thread for
// smaller arenas until one fits the capacity, one is optimal, or time is up. The result is always
// valid, but may exceed the capacity. Calls differ only in where the clock stops them.
Solution Search(std::span<const Interval> intervals, const SearchOptions& options);

}  // namespace tenon::planner
