#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/framework/blocks.h"
#include "core/framework/plan_compiler.h"

namespace tenon {

// Which steps to run in slices, and how finely.
struct Slicing {
  std::vector<SlicedNode> nodes;
  std::vector<SliceSize> sizes;  // One for each region, in the order of their last steps.

  bool operator==(const Slicing&) const = default;
};

struct SliceOptions {
  int threads = 1;
  int64_t forced = 0;  // If not zero: slices of so many blocks wherever possible, at every level.
};

// Finds regions in the first segment of a plan that has none, from the shapes of a bound frame.
// `plan` must outlive it. It allocates only until its tables have grown.
//
// A region grows backwards from its last step. Another step joins if all that read its outputs are
// inside, and read them block by block. The others run whole, beforehand.
class Slicer {
 public:
  // Level 0 is the fastest. The later ones tend to take less memory, and the last has no slices.
  static constexpr int kLevels = 14;
  // The first at which threads share each step, so that steps run one at a time.
  static constexpr int kFirstSerialLevel = 1;

  explicit Slicer(const SequentialExecutionPlan& plan);

  // Valid until the next call.
  const Slicing& Slice(std::span<const Tensor> tensors, int level, const SliceOptions& options);

 private:
  struct Member {
    StepIndex step;
    ByBlock by_block;
  };

  // What the region that is growing knows of a value.
  struct Mark {
    int64_t attempt = 0;
    int32_t block_reads = 0;
    bool read_whole = false;
    bool made_inside = false;
    bool counted = false;
  };

  // In bytes, for all blocks together.
  struct Measures {
    int64_t peak = 0;     // Of the inner values that are alive at once.
    int64_t written = 0;  // By all steps.
    int64_t shared = 0;   // That every slice reads again.
    int64_t edge = 0;     // In the arena, of the inputs and results, which live throughout.
  };

  struct Choice {
    SliceSize size;
    int64_t written;
  };

  std::optional<Choice> ChooseAt(StepIndex last, int level, const SliceOptions& options);
  void Grow(StepIndex last, int64_t blocks);
  ByBlock Admit(StepIndex index, int64_t blocks);
  Measures Measure();
  Mark& MarkOf(ValueIndex value);
  int64_t BytesOf(ValueIndex value) const {
    return static_cast<int64_t>(tensors_[value].byte_size());
  }

  const SequentialExecutionPlan& plan_;
  std::vector<int32_t> reads_;  // By value. A fetch counts as one.
  std::span<const Tensor> tensors_;
  std::vector<Mark> marks_;
  int64_t attempt_ = 0;
  int64_t visits_left_ = 0;
  std::vector<StepIndex> candidates_;
  std::vector<Member> members_;
  std::vector<SlicedNode> by_step_;  // Without a node where the step is in no region.
  Slicing slicing_;
};

}  // namespace tenon
