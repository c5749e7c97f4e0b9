// Greedy placement of a timeline. It needs no lists of conflicts, so its memory is linear, unlike
// GreedySolver's. Its time is quadratic at worst.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/planner/timeline.h"

namespace tenon::planner {

// The default is GreedySolver's rule.
struct GreedyRule {
  enum class Gap { kTightest, kLowest } gap = Gap::kTightest;
  // Which of the items of one size goes first. Networks have few sizes, so it matters much.
  enum class Tie { kGivenOrder, kFirstBorn, kLastToDie, kLongest } tie = Tie::kGivenOrder;
};

// Each item's offset in units, or nothing if the deadline passes first.
std::optional<std::vector<int64_t>> PlaceLargestFirst(
    const Timeline& timeline, GreedyRule rule, std::chrono::steady_clock::time_point deadline);

}  // namespace tenon::planner
