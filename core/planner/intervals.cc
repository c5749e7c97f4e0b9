#include "core/planner/intervals.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <tuple>
#include <vector>

namespace tenon::planner {
namespace {

struct Event {
  int64_t time;
  bool birth;
  size_t buffer;
};

// In order of time. Deaths come before the births that may take their bytes.
std::vector<Event> Events(std::span<const Interval> intervals) {
  std::vector<Event> events;
  for (size_t i = 0; i < intervals.size(); ++i) {
    if (intervals[i].empty()) continue;
    events.push_back({intervals[i].lower, true, i});
    events.push_back({intervals[i].upper, false, i});
  }
  std::ranges::sort(events, {}, [](const Event& e) { return std::tie(e.time, e.birth, e.buffer); });
  return events;
}

}  // namespace

size_t LowerBound(std::span<const Interval> intervals) {
  size_t alive = 0;
  size_t peak = 0;
  for (const Event& event : Events(intervals)) {
    const size_t size = intervals[event.buffer].size;
    alive = event.birth ? alive + size : alive - size;
    peak = std::max(peak, alive);
  }
  return peak;
}

std::optional<std::pair<size_t, size_t>> FindOverlap(std::span<const Interval> intervals,
                                                     std::span<const size_t> offsets) {
  // By offset. These are disjoint, so a newcomer that overlaps any overlaps one next to it.
  std::map<size_t, size_t> alive;
  for (const auto& [time, birth, buffer] : Events(intervals)) {
    const size_t offset = offsets[buffer];
    if (!birth) {
      alive.erase(offset);
      continue;
    }
    const auto above = alive.lower_bound(offset);
    if (above != alive.end() && above->first - offset < intervals[buffer].size) {
      return std::minmax(buffer, above->second);
    }
    if (above != alive.begin()) {
      const auto& [start, below] = *std::prev(above);
      if (offset - start < intervals[below].size) return std::minmax(buffer, below);
    }
    alive.emplace_hint(above, offset, buffer);
  }
  return std::nullopt;
}

}  // namespace tenon::planner
