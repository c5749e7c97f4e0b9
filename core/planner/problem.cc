#include "core/planner/problem.h"

#include <numeric>

namespace tenon::planner {

Conflicts::Conflicts(size_t buffers, std::span<const std::pair<int32_t, int32_t>> pairs)
    : starts_(buffers + 1), others_(2 * pairs.size()) {
  for (const auto& [a, b] : pairs) {
    ++starts_[a];
    ++starts_[b];
  }
  // Each list is filled from its end, which leaves its start behind.
  std::inclusive_scan(starts_.begin(), starts_.end(), starts_.begin());
  for (const auto& [a, b] : pairs) {
    others_[--starts_[a]] = b;
    others_[--starts_[b]] = a;
  }
}

}  // namespace tenon::planner
