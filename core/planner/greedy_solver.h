#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/planner/problem.h"

namespace tenon::planner {

// Places the largest buffer first, each in the tightest gap that its conflicts leave. It is quick
// enough to run on every change of shape, and allocates only when it is made.
class GreedySolver {
 public:
  explicit GreedySolver(size_t buffers);

  // Fills `offsets` and returns the size of the arena.
  size_t Solve(const Conflicts& conflicts, std::span<const Buffer> buffers,
               std::span<size_t> offsets);

 private:
  struct Extent {
    size_t begin;
    size_t end;
  };

  size_t TightestGap(size_t size);

  std::vector<int32_t> order_;
  std::vector<int32_t> next_tied_;  // Links each set of tied buffers, from its first.
  std::vector<int32_t> seen_by_;    // The last set that met this buffer as a conflict.
  std::vector<Extent> taken_;
};

}  // namespace tenon::planner
