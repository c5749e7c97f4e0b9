#include "core/planner/greedy_solver.h"

#include <algorithm>
#include <limits>

namespace tenon::planner {
namespace {

constexpr size_t kUnplaced = std::numeric_limits<size_t>::max();

}  // namespace

GreedySolver::GreedySolver(size_t buffers) : next_tied_(buffers), seen_by_(buffers) {
  order_.reserve(buffers);
  taken_.reserve(buffers);
}

size_t GreedySolver::Solve(const Conflicts& conflicts, std::span<const Buffer> buffers,
                           std::span<size_t> offsets) {
  order_.clear();
  for (int32_t i = 0; i < std::ssize(buffers); ++i) {
    offsets[i] = buffers[i].size == 0 ? 0 : kUnplaced;
    seen_by_[i] = next_tied_[i] = kUntied;
    if (buffers[i].tied_to != kUntied) {
      next_tied_[i] = std::exchange(next_tied_[buffers[i].tied_to], i);
    } else if (buffers[i].size > 0) {
      order_.push_back(i);
    }
  }
  std::ranges::sort(order_, [&](int32_t a, int32_t b) {
    return buffers[a].size != buffers[b].size ? buffers[a].size > buffers[b].size : a < b;
  });

  size_t arena = 0;
  for (const int32_t first : order_) {
    taken_.clear();
    for (int32_t member = first; member != kUntied; member = next_tied_[member]) {
      for (const int32_t other : conflicts.of(member)) {
        if (offsets[other] == kUnplaced || buffers[other].size == 0) continue;
        if (std::exchange(seen_by_[other], first) == first) continue;
        taken_.push_back({offsets[other], offsets[other] + buffers[other].size});
      }
    }
    const size_t offset = TightestGap(buffers[first].size);
    for (int32_t member = first; member != kUntied; member = next_tied_[member]) {
      offsets[member] = offset;
    }
    arena = std::max(arena, offset + buffers[first].size);
  }
  return arena;
}

size_t GreedySolver::TightestGap(size_t size) {
  std::ranges::sort(taken_, {}, &Extent::begin);
  size_t best = kUnplaced;
  size_t best_gap = kUnplaced;
  size_t free_from = 0;
  for (const Extent& extent : taken_) {
    if (extent.begin >= free_from + size && extent.begin - free_from < best_gap) {
      best = free_from;
      best_gap = extent.begin - free_from;
    }
    free_from = std::max(free_from, extent.end);
  }
  return best == kUnplaced ? free_from : best;
}

}  // namespace tenon::planner
