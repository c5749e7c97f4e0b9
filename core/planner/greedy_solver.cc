#include "core/planner/greedy_solver.h"

#include <algorithm>
#include <limits>

namespace tenon::planner {
namespace {

constexpr size_t kUnplaced = std::numeric_limits<size_t>::max();
constexpr int kMostRounds = 16;

}  // namespace

GreedySolver::GreedySolver(size_t buffers) : members_(buffers), offsets_(buffers) {
  order_.reserve(buffers);
  barriers_.reserve(2 * buffers);
}

size_t GreedySolver::Solve(const Conflicts& conflicts, std::span<const Buffer> buffers,
                           std::span<size_t> offsets) {
  order_.clear();
  for (auto i = static_cast<int32_t>(buffers.size()); i-- > 0;) {
    if (buffers[i].heir == kNoBuffer) {
      members_[i] = {.root = i, .next = kNoBuffer, .offset = 0};
      if (buffers[i].size > 0) order_.push_back(i);
      continue;
    }
    const Member& heir = members_[buffers[i].heir];
    members_[i] = {.root = heir.root,
                   .next = std::exchange(members_[heir.root].next, i),
                   .offset = heir.offset + static_cast<int64_t>(buffers[i].offset_in_heir)};
  }

  const size_t alive = MostAlive(conflicts, buffers);
  const size_t enough = alive + alive / 100;
  size_t best = kUnplaced;
  for (const size_t ceiling : {size_t{0}, alive}) {
    std::ranges::sort(order_, [&](int32_t a, int32_t b) {
      return buffers[a].size != buffers[b].size ? buffers[a].size > buffers[b].size : a < b;
    });
    for (int round = 0; round < kMostRounds; ++round) {
      const size_t arena = PlaceInOrder(conflicts, buffers, ceiling);
      if (arena < best) {
        best = arena;
        std::ranges::copy(offsets_, offsets.begin());
      }
      if (best <= enough) return best;
      // Those that stick out go first, in the order that they had.
      auto front = order_.begin();
      for (auto root = order_.begin(); root != order_.end(); ++root) {
        if (offsets_[*root] + buffers[*root].size > enough) std::rotate(front++, root, root + 1);
      }
    }
  }
  return best;
}

size_t GreedySolver::PlaceInOrder(const Conflicts& conflicts, std::span<const Buffer> buffers,
                                  size_t ceiling) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    offsets_[i] = buffers[i].size == 0 ? 0 : kUnplaced;
    members_[i].seen_by = kNoBuffer;
  }
  size_t arena = 0;
  for (const int32_t root : order_) {
    barriers_.clear();
    for (int32_t member = root; member != kNoBuffer; member = members_[member].next) {
      const auto size = static_cast<int64_t>(buffers[member].size);
      if (size == 0) continue;
      for (const int32_t other : conflicts.of(member)) {
        if (offsets_[other] == kUnplaced || buffers[other].size == 0) continue;
        if (members_[other].seen_by == root) continue;
        // A member that fills its root bars all that a smaller one could.
        if (buffers[member].size == buffers[root].size) members_[other].seen_by = root;
        const int64_t begin = static_cast<int64_t>(offsets_[other]) - members_[member].offset;
        barriers_.push_back({begin - size, begin + static_cast<int64_t>(buffers[other].size)});
      }
    }
    const int64_t offset =
        TightestGap(static_cast<int64_t>(ceiling) - static_cast<int64_t>(buffers[root].size));
    for (int32_t member = root; member != kNoBuffer; member = members_[member].next) {
      offsets_[member] = offset + members_[member].offset;
    }
    arena = std::max(arena, offset + buffers[root].size);
  }
  return arena;
}

int64_t GreedySolver::TightestGap(int64_t under_ceiling) {
  std::ranges::sort(barriers_, {}, &Barrier::after);
  int64_t best = -1;
  int64_t least_slack = std::numeric_limits<int64_t>::max();
  int64_t free_from = 0;
  for (const Barrier& barrier : barriers_) {
    if (const int64_t slack = barrier.after - free_from; slack >= 0 && slack < least_slack) {
      best = free_from;
      least_slack = slack;
    }
    free_from = std::max(free_from, barrier.before);
  }
  if (best >= 0) return best;
  return free_from == 0 ? 0 : std::max(free_from, under_ceiling);
}

}  // namespace tenon::planner
