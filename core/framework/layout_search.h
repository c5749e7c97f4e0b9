#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "core/planner/problem.h"

namespace tenon {

// Searches for tighter arenas than the fast solver's. A search ends by the clock, so its result is
// remembered: a plan and the requests that follow it must get the same layout. Thread-safe.
class LayoutSearch {
 public:
  // Past this many problems, later ones keep the fast solver's layout.
  static constexpr size_t kMostProblems = 64;

  explicit LayoutSearch(std::chrono::milliseconds time_limit) : time_limit_(time_limit) {}

  // Replaces a layout of `bytes` by a smaller one if it finds any, and returns the size.
  // `conflicts` must stay where it is while this object lives.
  size_t Improve(const planner::Conflicts& conflicts, std::span<const planner::Buffer> buffers,
                 std::span<size_t> offsets, size_t bytes);

 private:
  struct Layout {
    std::vector<size_t> offsets;
    size_t bytes;
  };

  Layout Search(const planner::Conflicts& conflicts,
                std::span<const planner::Buffer> buffers) const;

  const std::chrono::milliseconds time_limit_;
  std::mutex mutex_;
  std::map<std::pair<const planner::Conflicts*, std::vector<planner::Buffer>>, Layout> found_;
};

}  // namespace tenon
