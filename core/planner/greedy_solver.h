#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/planner/problem.h"

namespace tenon::planner {

// Places the largest buffer first, each in the tightest gap that its conflicts leave. If that ends
// well above what is alive at once, it tries a few more times, with whatever ended on top going
// earlier. Then it does the same from both ends of the arena, which suits values that keep growing.
// It is quick enough to run on every change of shape, and allocates only when it is made.
class GreedySolver {
 public:
  explicit GreedySolver(size_t buffers);

  // Fills `offsets` and returns the size of the arena.
  size_t Solve(const Conflicts& conflicts, std::span<const Buffer> buffers,
               std::span<size_t> offsets);

 private:
  // A buffer without an heir is a root. It is placed together with all that lie within it.
  struct Member {
    int32_t root;
    int32_t next;     // Of the same root.
    int32_t seen_by;  // The last root that met this buffer as a conflict.
    int64_t offset;   // Within the root.
  };

  // A root may not start strictly between these.
  struct Barrier {
    int64_t after;
    int64_t before;
  };

  size_t PlaceInOrder(const Conflicts& conflicts, std::span<const Buffer> buffers, size_t ceiling);
  // A root that fits no gap goes on top, but no lower than `under_ceiling`.
  int64_t TightestGap(int64_t under_ceiling);

  std::vector<Member> members_;
  std::vector<int32_t> order_;  // Of the roots.
  std::vector<size_t> offsets_;
  std::vector<Barrier> barriers_;
};

}  // namespace tenon::planner
