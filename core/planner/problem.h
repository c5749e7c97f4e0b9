// Buffers in, offsets out. Nothing here knows what a buffer holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace tenon::planner {

// Which buffers may not share bytes. It does not depend on their sizes, so it is made once.
class Conflicts {
 public:
  Conflicts() = default;
  // Each pair of distinct buffers is listed once, in either order.
  Conflicts(size_t buffers, std::span<const std::pair<int32_t, int32_t>> pairs);

  std::span<const int32_t> of(size_t buffer) const {
    return std::span(others_).subspan(starts_[buffer], starts_[buffer + 1] - starts_[buffer]);
  }

 private:
  std::vector<size_t> starts_;
  std::vector<int32_t> others_;
};

inline constexpr int32_t kUntied = -1;

struct Buffer {
  size_t size = 0;  // Offsets are sums of sizes, so sizes must be multiples of the alignment.
  // An earlier buffer of the same size whose bytes this one takes over, conflict or not.
  int32_t tied_to = kUntied;
};

}  // namespace tenon::planner
