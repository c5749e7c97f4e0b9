#include "core/planner/largest_first.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

namespace tenon::planner {
namespace {

using Item = Timeline::Item;

// The items placed so far in some stretch of time.
class Occupancy {
 public:
  void Add(const Item& item, int64_t offset) { recent_.push_back({item, offset}); }

  // The start of a gap that holds `item`, or else the top of the items that it meets.
  int64_t Find(Item item, GreedyRule::Gap rule) {
    MergeRecent();
    int64_t best = -1;
    int64_t best_gap = std::numeric_limits<int64_t>::max();
    int64_t free_from = 0;
    for (const auto& [other, offset] : sorted_) {
      // A mask, because a branch on whether they meet could not be predicted.
      const int64_t meets = -static_cast<int64_t>(other.Meets(item));
      const int64_t gap = (offset - free_from) & meets;
      if (gap >= item.size && gap < best_gap) [[unlikely]] {
        if (rule == GreedyRule::Gap::kLowest || gap == item.size) return free_from;
        best = free_from;
        best_gap = gap;
      }
      free_from = std::max(free_from, (offset + other.size) & meets);
    }
    return best < 0 ? free_from : best;
  }

 private:
  struct Placed {
    Item item;
    int64_t offset;
  };

  // From the top down, so that the entries move once, and in blocks.
  void MergeRecent() {
    std::ranges::sort(recent_, {}, &Placed::offset);
    sorted_.resize(sorted_.size() + recent_.size());
    auto end = sorted_.end() - std::ssize(recent_);
    for (; !recent_.empty(); recent_.pop_back()) {
      const Placed& next = recent_.back();
      const auto above =
          std::ranges::upper_bound(sorted_.begin(), end, next.offset, {}, &Placed::offset);
      *(std::move_backward(above, end, end + std::ssize(recent_)) - 1) = next;
      end = above;
    }
  }

  std::vector<Placed> sorted_;  // By offset.
  std::vector<Placed> recent_;
};

int32_t Rank(const Item& item, GreedyRule::Tie tie) {
  switch (tie) {
    case GreedyRule::Tie::kGivenOrder:
      break;
    case GreedyRule::Tie::kFirstBorn:
      return item.first;
    case GreedyRule::Tie::kLastToDie:
      return -item.end;
    case GreedyRule::Tie::kLongest:
      return item.first - item.end;
  }
  return 0;
}

}  // namespace

std::optional<std::vector<int64_t>> PlaceLargestFirst(
    const Timeline& timeline, GreedyRule rule, std::chrono::steady_clock::time_point deadline) {
  const std::vector<Item>& items = timeline.items;
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) {
    return std::tuple(-items[i].size, Rank(items[i], rule.tie), timeline.sources[i]);
  });

  // Window w covers strides w and w + 1, so a short item lies within one and need look no further.
  constexpr int32_t kWindows = 32;
  const int32_t stride = timeline.sections / kWindows + 1;
  std::vector<Occupancy> windows(kWindows);
  Occupancy whole;
  std::vector<int64_t> offsets(items.size());
  for (const size_t i : order) {
    if (std::chrono::steady_clock::now() >= deadline) return std::nullopt;
    const int32_t first = items[i].first / stride;
    const int32_t last = (items[i].end - 1) / stride;
    offsets[i] = (last <= first + 1 ? windows[first] : whole).Find(items[i], rule.gap);
    whole.Add(items[i], offsets[i]);
    for (int32_t w = std::max(first - 1, 0); w <= last; ++w) windows[w].Add(items[i], offsets[i]);
  }
  return offsets;
}

}  // namespace tenon::planner
