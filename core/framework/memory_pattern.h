#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/framework/execution_plan.h"
#include "core/planner/greedy_solver.h"

namespace tenon {

class LayoutSearch;

// The place of each value of one segment at one location, kernel scratch included.
// `plan` must outlive it. Without a search, it allocates only when it is made.
class MemoryPattern {
 public:
  MemoryPattern(const SequentialExecutionPlan& plan, const ArenaPlan& arena, Location location);

  // Fits the pattern to the shapes of a frame's tensors. So that offsets seldom move, they are kept
  // while every buffer still fits where it is, the `reserved` bytes already hold them all, and
  // they have not shrunk by half. `search` may be null.
  absl::Status Update(std::span<const Tensor> tensors, size_t reserved, LayoutSearch* search);

  size_t bytes() const { return bytes_; }
  std::span<const Placement> placements() const { return placements_; }  // By ValuePlan::buffer.

 private:
  void Bequeath(ValueIndex heir, std::span<const Tensor> tensors);
  void Bequeath(ValueIndex input, ValueIndex heir, size_t offset);
  void Solve(LayoutSearch* search);
  int32_t StreamOf(size_t buffer) const;
  void KeepStreamsApartIfSmaller();

  const SequentialExecutionPlan& plan_;
  const ArenaPlan& arena_;
  size_t alignment_;
  planner::GreedySolver solver_;
  std::vector<planner::Buffer> wanted_;
  std::vector<planner::Buffer> buffers_;  // As they were last placed.
  std::vector<size_t> offsets_;
  std::vector<Placement> placements_;
  size_t bytes_ = 0;

  // Room for the second layout; empty with one stream.
  int32_t streams_ = 1;
  std::vector<planner::Buffer> stream_buffers_;
  std::vector<size_t> stream_offsets_;
  std::vector<size_t> apart_offsets_;
};

}  // namespace tenon
