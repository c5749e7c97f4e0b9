// Buffers in, offsets out. Nothing here knows what a buffer holds.
#pragma once

#include <compare>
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

inline constexpr int32_t kNoBuffer = -1;

// Buffers are numbered in order of birth.
struct Buffer {
  size_t size = 0;  // Offsets are sums of sizes, so sizes must be multiples of the alignment.
  // A later buffer that takes over these bytes, conflict or not, and where in it they lie.
  int32_t heir = kNoBuffer;
  size_t offset_in_heir = 0;

  auto operator<=>(const Buffer&) const = default;
};

// The most bytes that any buffer finds alive at its birth, its own included. Where conflicts come
// from intervals, no arena is smaller.
size_t MostAlive(const Conflicts& conflicts, std::span<const Buffer> buffers);

}  // namespace tenon::planner
