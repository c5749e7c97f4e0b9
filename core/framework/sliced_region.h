#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "core/framework/blocks.h"
#include "core/framework/executor.h"

namespace tenon {

// The frames in which one step of `parent` runs its slices. They take their shapes from the parent,
// which has bound the region's steps whole, so no shape arithmetic ever sees a slice.
class SlicedRegion {
 public:
  SlicedRegion(ExecutionFrame& parent, StepIndex step, const Runtime& runtime);

  const SliceSize& size() const { return size_; }
  void set_size(const SliceSize& size) { size_ = size; }

  absl::Status Bind();
  // Once bound: the frame of a full slice, and how far apart the arenas of those at once lie.
  const ExecutionFrame& frame() const { return *crews_[size_.at_once > 1].frames[1]; }
  size_t arena_stride() const { return arena_stride_; }

  absl::Status Run(const RunControl& control);

 private:
  // The first frame is for a short last slice, and the others for one worker each.
  struct Crew {
    Runtime runtime;
    std::vector<std::unique_ptr<ExecutionFrame>> frames;
  };

  Crew& crew() { return crews_[size_.at_once > 1]; }
  void Feed(ExecutionFrame& frame, int64_t first, int64_t count) const;
  absl::Status RunSlice(int64_t slice, int worker, const RunControl& control);

  ExecutionFrame& parent_;
  const StepIndex index_;
  const Step& step_;
  SliceSize size_;
  ThreadPool one_thread_;
  std::array<Crew, 2> crews_;  // With all threads in each step, and with one.
  size_t arena_stride_ = 0;
  std::mutex failure_mutex_;
};

}  // namespace tenon
