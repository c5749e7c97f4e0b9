#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/common/thread_pool.h"
#include "core/ops/window.h"

namespace tenon::cpu {

// `count` products [m,k] x [k,n]. Only k may be zero.
struct GemmShape {
  int64_t count = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
};

// Shares the results of those products among threads, in blocks of whole tiles.
class BlockGrid {
 public:
  struct Block {
    int64_t product;
    IndexRange rows;
    IndexRange columns;
  };

  BlockGrid() = default;
  // `max_rows` is a multiple of kTileRows, and `max_columns` of `panel_width`. Getting its part of
  // A costs a block as much as `extra_panels` more would.
  BlockGrid(const GemmShape& shape, int64_t panel_width, int64_t max_rows, int64_t max_columns,
            int threads, double extra_panels = 0.5);

  // The size of the largest block, rounded up to whole tiles.
  int64_t block_rows() const { return rows_.largest_part(); }
  int64_t block_columns() const { return columns_.largest_part(); }
  // Every `worker` that ForEach passes is below this.
  int workers() const { return workers_; }

  void ForEach(ThreadPool& threads, absl::FunctionRef<void(const Block&, int worker)> body) const;

 private:
  // [0, size) in nearly equal parts, cut only at multiples of `unit`.
  struct Axis {
    int64_t units() const { return DivideRoundingUp(size, unit); }
    int64_t largest_part() const { return DivideRoundingUp(units(), parts) * unit; }
    IndexRange Part(int64_t index) const;

    int64_t size = 1;
    int64_t unit = 1;
    int64_t parts = 1;
  };

  int64_t blocks() const { return count_ * rows_.parts * columns_.parts; }
  void Balance(int threads, double extra_panels);

  int64_t count_ = 0;
  Axis rows_;
  Axis columns_;
  int64_t grain_ = 1;  // Blocks that a thread takes at a time.
  int workers_ = 1;
};

}  // namespace tenon::cpu
