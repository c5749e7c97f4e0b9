// The copies and fills that every operator which moves data is made of.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/common/loop_nest.h"
#include "core/common/tensor.h"
#include "core/common/thread_pool.h"
#include "core/ops/op.h"

namespace tenon::cpu {

// What one task moves, in whole rows or in single elements: either takes about 10 microseconds.
inline constexpr int64_t kCopyTaskBytes = 128 << 10;
inline constexpr int64_t kCopyTaskElements = 16 << 10;

// Copies the elements of one shape from any strides to any others. It holds no address.
class StridedCopy {
 public:
  // Two axes that one call copies. Strides are in elements.
  struct Block {
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t to_row = 0;
    int64_t to_column = 0;
    int64_t from_row = 0;
    int64_t from_column = 0;
  };

  // Replaces the plan, without allocating. `width` is the bytes of an element.
  void Plan(int64_t width, const Dims& shape, const StridedView& to, const StridedView& from);

  // The same for a copy of `part` into `whole`, or out of it, where it lies along `axis` from
  // `start` on.
  void PlanJoin(const Tensor& whole, const Tensor& part, int axis, int64_t start) {
    Plan(part.element_bytes(), part.shape, From(whole, axis, start), {part.strides});
  }
  void PlanSplit(const Tensor& whole, const Tensor& part, int axis, int64_t start) {
    Plan(part.element_bytes(), part.shape, {part.strides}, From(whole, axis, start));
  }

  // The elements that are written must be distinct, and none of them may be read.
  void Run(void* to, const void* from, ThreadPool& threads) const;

 private:
  enum Operand { kTo, kFrom, kRow, kColumn, kOperands };

  static StridedView From(const Tensor& tensor, int axis, int64_t start) {
    return {tensor.strides, start * tensor.strides[axis]};
  }

  int64_t width_ = 0;
  int64_t to_offset_ = 0;
  int64_t from_offset_ = 0;
  void (*copy_)(void* to, const void* from, Block block) = nullptr;  // Null if nothing moves.
  Block plane_;                                                      // Both axes in full.
  // How the planes are cut up. Absent when the copy is one block, as all shape arithmetic is.
  std::optional<LoopNest<kOperands>> blocks_;
  int64_t block_rows_ = 0;
  int64_t block_columns_ = 0;
  int64_t blocks_per_task_ = 0;
};

// Gives `to` the elements of `from`, unless they are the same bytes. Both are dense.
void CopyDense(const Tensor& to, const Tensor& from, ThreadPool& threads);

// Sets every element of a dense tensor to the one at `element`.
void Fill(const Tensor& to, const void* element, ThreadPool& threads);

}  // namespace tenon::cpu
