#include "core/framework/layout_search.h"

#include <algorithm>

#include "core/planner/search_solver.h"

namespace tenon {

size_t LayoutSearch::Improve(const planner::Conflicts& conflicts,
                             std::span<const planner::Buffer> buffers, std::span<size_t> offsets,
                             size_t bytes) {
  if (bytes <= planner::MostAlive(conflicts, buffers)) return bytes;
  const std::lock_guard lock(mutex_);
  auto problem = std::pair(&conflicts, std::vector(buffers.begin(), buffers.end()));
  auto found = found_.find(problem);
  if (found == found_.end()) {
    if (found_.size() == kMostProblems) return bytes;
    found = found_.emplace(std::move(problem), Search(conflicts, buffers)).first;
  }
  if (found->second.bytes >= bytes) return bytes;
  std::ranges::copy(found->second.offsets, offsets.begin());
  return found->second.bytes;
}

// Buffers are numbered by birth, so each lives until the birth of the last that it conflicts with.
// One that has an heir becomes part of it, and lengthens its life.
LayoutSearch::Layout LayoutSearch::Search(const planner::Conflicts& conflicts,
                                          std::span<const planner::Buffer> buffers) const {
  std::vector<planner::Interval> intervals(buffers.size());
  for (int32_t i = 0; i < std::ssize(buffers); ++i) {
    intervals[i] = {i, i + 1, buffers[i].size};
    for (const int32_t other : conflicts.of(i)) {
      intervals[i].upper = std::max<int64_t>(intervals[i].upper, other + 1);
    }
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].heir == planner::kNoBuffer) continue;
    planner::Interval& heir = intervals[buffers[i].heir];
    heir.lower = std::min(heir.lower, intervals[i].lower);
    heir.upper = std::max(heir.upper, intervals[i].upper);
    intervals[i].size = 0;
  }
  planner::Solution solution = planner::Search(intervals, {.time_limit = time_limit_});
  for (size_t i = buffers.size(); i-- > 0;) {
    if (buffers[i].heir == planner::kNoBuffer) continue;
    solution.offsets[i] = solution.offsets[buffers[i].heir] + buffers[i].offset_in_heir;
  }
  return {std::move(solution.offsets), solution.bytes};
}

}  // namespace tenon
