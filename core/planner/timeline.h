// The form in which the search sees a problem.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/planner/intervals.h"

namespace tenon::planner {

// Time cut into as few sections as keep the same buffers alive together.
struct Timeline {
  // A buffer that is alive in the sections first <= s < end.
  struct Item {
    int32_t first;
    int32_t end;
    int64_t size;  // In units.

    bool Meets(const Item& other) const {
      return std::max(first, other.first) < std::min(end, other.end);
    }
    bool operator==(const Item&) const = default;
  };

  // Leaves out the empty intervals.
  explicit Timeline(std::span<const Interval> intervals);

  std::vector<Item> items;      // In order of first section, then of end, then of size.
  std::vector<size_t> sources;  // Each item's index among the intervals.
  int32_t sections = 0;
  size_t unit = 0;   // The greatest common divisor of the sizes, in bytes.
  size_t pairs = 0;  // How many pairs of items meet.
};

}  // namespace tenon::planner
