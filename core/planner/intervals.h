// Buffers whose lifetimes are intervals on one line of time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

namespace tenon::planner {

// A buffer that is alive for lower <= t < upper. One that has no size or is never alive takes no
// room. The sizes in a problem must add up to at most kMaxTotalSize.
struct Interval {
  int64_t lower = 0;
  int64_t upper = 0;
  size_t size = 0;

  bool empty() const { return size == 0 || upper <= lower; }
};

inline constexpr uint64_t kMaxTotalSize = uint64_t{1} << 60;

// The largest sum of sizes alive at one time. No arena is smaller, and the best may be larger.
size_t LowerBound(std::span<const Interval> intervals);

// Two buffers that are alive together and share bytes, the lower index first, if there are any.
// It shares no code with the solvers, and takes O(n log n) time.
std::optional<std::pair<size_t, size_t>> FindOverlap(std::span<const Interval> intervals,
                                                     std::span<const size_t> offsets);

}  // namespace tenon::planner
