#include "core/planner/timeline.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace tenon::planner {

Timeline::Timeline(std::span<const Interval> intervals) {
  std::vector<std::tuple<int64_t, bool, size_t>> events;  // Time, whether a birth, interval.
  for (size_t i = 0; i < intervals.size(); ++i) {
    if (intervals[i].empty()) continue;
    sources.push_back(i);
    unit = std::gcd(unit, intervals[i].size);
    events.emplace_back(intervals[i].lower, true, i);
    events.emplace_back(intervals[i].upper, false, i);
  }
  std::ranges::sort(events);

  // A section ends at the first death after a birth. At any other time, fewer buffers are alive.
  std::vector<Item> by_source(intervals.size());
  size_t alive = 0;
  bool growing = false;
  for (const auto& [time, birth, i] : events) {
    if (birth) {
      by_source[i] = {.first = sections, .size = static_cast<int64_t>(intervals[i].size / unit)};
      pairs += alive++;
    } else {
      if (growing) ++sections;
      by_source[i].end = sections;
      --alive;
    }
    growing = birth;
  }
  std::ranges::sort(sources, {}, [&](size_t i) {
    return std::tuple(by_source[i].first, by_source[i].end, by_source[i].size, i);
  });
  for (const size_t i : sources) items.push_back(by_source[i]);
}

}  // namespace tenon::planner
