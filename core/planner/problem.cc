#include "core/planner/problem.h"

#include <algorithm>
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

size_t MostAlive(const Conflicts& conflicts, std::span<const Buffer> buffers) {
  size_t most = 0;
  for (int32_t born = 0; born < std::ssize(buffers); ++born) {
    size_t alive = buffers[born].size;
    for (const int32_t other : conflicts.of(born)) {
      const int32_t heir = buffers[other].heir;
      if (other < born && (heir == kNoBuffer || heir > born)) alive += buffers[other].size;
    }
    most = std::max(most, alive);
  }
  return most;
}

}  // namespace tenon::planner
