#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "core/framework/execution_frame.h"
#include "core/framework/feed_outline.h"
#include "tenon/memory.h"

namespace tenon {

// A frame that is bound as far as an outline of its feeds allows, and is never run. Values that
// cannot be sized stay empty. The plan must outlive it.
class Forecast {
 public:
  // Where a condition is not known, it takes the branch that makes the request larger. Of
  // `runtime`, it uses only what changes a size.
  static absl::StatusOr<std::unique_ptr<Forecast>> Make(const SequentialExecutionPlan& plan,
                                                        const Runtime& runtime,
                                                        const FeedOutline& feeds,
                                                        std::span<const SliceSize> slices = {});

  // Only the shapes, of every step that accepts its inputs. Every undecided If takes `branch`.
  static std::unique_ptr<Forecast> Sketch(const SequentialExecutionPlan& plan,
                                          const Runtime& runtime, const FeedOutline& feeds,
                                          size_t branch);

  const ExecutionFrame& frame() const { return frame_; }
  const std::vector<MemoryPlan::Unplanned>& unplanned() const { return unplanned_; }
  bool has_undecided_branches() const { return !undecided_.empty(); }

  const PerLocation<size_t>& inner_bytes() const { return inner_bytes_; }
  const PerLocation<size_t>& output_bytes() const { return output_bytes_; }
  size_t bytes() const { return Sum(inner_bytes_) + Sum(output_bytes_); }

 private:
  enum class Known { kNothing, kShape, kElements };

  struct Fact {
    Known known = Known::kNothing;
    std::string_view input;  // The one whose elements would tell its own, if there is one.
  };

  // The branches that undecided Ifs take.
  struct Choices {
    size_t usual = 0;
    std::map<const Step*, size_t> exceptions;
  };

  Forecast(const SequentialExecutionPlan& plan, const Runtime& runtime, Choices choices,
           bool sketch);

  absl::Status BindAll(const FeedOutline& feeds, std::span<const SliceSize> slices);
  absl::Status BindFrame(ExecutionFrame& frame, std::vector<Fact>& facts);
  absl::Status BindStep(ExecutionFrame& frame, StepIndex index, std::vector<Fact>& facts);
  absl::Status BindBranch(ExecutionFrame& frame, StepIndex index, std::vector<Fact>& facts);

  const Runtime runtime_;
  ExecutionFrame frame_;
  const Choices choices_;
  const bool sketch_;
  std::vector<const Step*> undecided_;
  std::vector<MemoryPlan::Unplanned> unplanned_;
  PerLocation<size_t> inner_bytes_;
  PerLocation<size_t> output_bytes_;
};

}  // namespace tenon
