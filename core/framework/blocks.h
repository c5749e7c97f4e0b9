// A tensor as equal runs of its elements: the items of a batch, or rows.
#pragma once

#include <cstdint>
#include <optional>

#include "core/common/tensor.h"

namespace tenon {

// How a region runs.
struct SliceSize {
  int64_t blocks = 1;
  int64_t per_slice = 1;
  int at_once = 1;  // If more, each slice has one thread. Else the threads share each step.

  int64_t slices() const { return DivideRoundingUp(blocks, per_slice); }
  bool operator==(const SliceSize&) const = default;
};

// A block has one place on each axis before `axis`, and `extent` places on that.
struct Cut {
  int axis;
  int64_t extent;

  // Empty if the blocks would not be boxes, or would not lie at even steps.
  static std::optional<Cut> Of(const Tensor& tensor, int64_t blocks);

  // The shape of `count` blocks.
  Dims Shape(Dims whole, int64_t count) const;
  Tensor Slice(const Tensor& whole, int64_t first, int64_t count) const;
};

}  // namespace tenon
