#include "core/providers/cpu/strided_copy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "hwy/highway.h"

namespace tenon::cpu {
namespace {

// Memory bounds a transpose, so the 128-bit vectors that every target has need no dispatch.
namespace hn = hwy::HWY_NAMESPACE;

using Block = StridedCopy::Block;

constexpr int64_t kVectorBytes = 16;
// A transpose goes by squares whose lines stay in the first-level cache until they are used up.
constexpr int64_t kSquareSide = 64;

template <typename T>
void CopyElements(void* to, const void* from, Block block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    T* out = static_cast<T*>(to) + row * block.to_row;
    const T* in = static_cast<const T*>(from) + row * block.from_row;
    for (int64_t i = 0; i < block.columns; ++i)
      out[i * block.to_column] = in[i * block.from_column];
  }
}

template <typename T>
void CopyRows(void* to, const void* from, Block block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    std::memcpy(static_cast<T*>(to) + row * block.to_row,
                static_cast<const T*>(from) + row * block.from_row, block.columns * sizeof(T));
  }
}

template <typename T>
void FillRows(void* to, const void* from, Block block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const T value = static_cast<const T*>(from)[row * block.from_row];
    std::fill_n(static_cast<T*>(to) + row * block.to_row, block.columns, value);
  }
}

// As many rows as a vector has lanes. Each round of perfect shuffles rotates the bits of an
// element's (row, column) by one place, so log2(lanes) rounds swap the two.
template <typename T>
HWY_ATTR HWY_INLINE void TransposeVectors(T* to, int64_t to_row, const T* from, int64_t from_row) {
  constexpr int kLanes = kVectorBytes / sizeof(T);
  const hn::Full128<T> tag;
  std::array<hn::Vec<decltype(tag)>, kLanes> rows;
  for (int i = 0; i < kLanes; ++i) rows[i] = hn::LoadU(tag, from + i * from_row);
  for (int round = 1; round < kLanes; round *= 2) {
    const auto old = rows;
    for (int i = 0; i < kLanes / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(tag, old[i], old[i + kLanes / 2]);
      rows[2 * i + 1] = hn::InterleaveUpper(tag, old[i], old[i + kLanes / 2]);
    }
  }
  for (int i = 0; i < kLanes; ++i) hn::StoreU(rows[i], tag, to + i * to_row);
}

// For a block that is contiguous along the rows that it writes and the
// columns that it reads. The last vector on each axis steps back to overlap the one before.
template <typename T>
HWY_ATTR void Transpose(void* to, const void* from, Block block) {
  constexpr int64_t kLanes = kVectorBytes / sizeof(T);
  if (std::min(block.rows, block.columns) < kLanes) return CopyElements<T>(to, from, block);
  for (int64_t r = 0; r < block.rows; r += kLanes) {
    const int64_t row = std::min(r, block.rows - kLanes);
    for (int64_t c = 0; c < block.columns; c += kLanes) {
      const int64_t column = std::min(c, block.columns - kLanes);
      TransposeVectors(static_cast<T*>(to) + row * block.to_row + column, block.to_row,
                       static_cast<const T*>(from) + column * block.from_column + row,
                       block.from_column);
    }
  }
}

enum Method { kElements, kRows, kFill, kTranspose };

template <typename T>
constexpr std::array kMethodsOf = {CopyElements<T>, CopyRows<T>, FillRows<T>, Transpose<T>};
// By log2 of the width.
constexpr std::array kMethods = {kMethodsOf<uint8_t>, kMethodsOf<uint16_t>, kMethodsOf<uint32_t>,
                                 kMethodsOf<uint64_t>};

Method ChooseMethod(const Block& plane, int64_t width) {
  if (plane.to_column != 1 || plane.columns * width < kVectorBytes) return kElements;
  if (plane.from_column == 1) return kRows;
  if (plane.from_column == 0) return kFill;
  return plane.from_row == 1 && plane.rows * width >= kVectorBytes ? kTranspose : kElements;
}

}  // namespace

void StridedCopy::Plan(int64_t width, const Dims& shape, const StridedView& to,
                       const StridedView& from) {
  copy_ = nullptr;
  blocks_.reset();
  if (shape.Product() == 0) return;
  width_ = width;
  to_offset_ = to.offset;
  from_offset_ = from.offset;

  // The columns are the innermost axis. The rows are the next, or the one along which the source
  // is contiguous if the columns jump about in it.
  const LoopNest<2> nest(shape, {to.strides, from.strides});
  const Dims& dims = nest.shape();
  const Dims& from_strides = nest.strides(kFrom);
  int column_axis = dims.size() - 1;
  int row_axis = column_axis - 1;
  bool crosswise = false;
  if (std::abs(from_strides.back()) > 1) {
    const int contiguous = std::ranges::find(from_strides, 1) - from_strides.begin();
    crosswise = contiguous < column_axis;
    if (crosswise) row_axis = contiguous;
  }
  // A very short inner loop would cost more than its elements, so the nearest long axis takes over.
  if (dims.back() < 4) {
    int long_axis = column_axis;
    while (long_axis >= 0 && dims[long_axis] < 8) --long_axis;
    if (long_axis >= 0) row_axis = std::exchange(column_axis, long_axis);
  }
  const auto along_rows = [&](const Dims& values, int64_t absent) {
    return row_axis < 0 ? absent : values[row_axis];
  };
  plane_ = {.rows = along_rows(dims, 1),
            .columns = dims[column_axis],
            .to_row = along_rows(nest.strides(kTo), 0),
            .to_column = nest.strides(kTo)[column_axis],
            .from_row = along_rows(from_strides, 0),
            .from_column = from_strides[column_axis]};
  const Method method = ChooseMethod(plane_, width);
  copy_ = kMethods[std::countr_zero<uint64_t>(width)][method];
  constexpr int64_t kSquare = kSquareSide * kSquareSide;
  if (dims.size() <= 2 && nest.size() <= kSquare) return;

  const bool by_rows = method == kRows || method == kFill;
  const int64_t task = by_rows ? kCopyTaskBytes / width : kCopyTaskElements;
  const int64_t block = by_rows ? task : kSquare;
  const bool square = crosswise || row_axis > column_axis;
  block_columns_ =
      std::min(plane_.columns, square ? block / std::min(plane_.rows, kSquareSide) : block);
  block_rows_ = std::min(plane_.rows, block / block_columns_);
  blocks_per_task_ = task / (block_rows_ * block_columns_);

  Dims counts;
  std::array<Dims, kOperands> steps;
  for (int axis = 0; axis < dims.size(); ++axis) {
    const int64_t step = axis == row_axis ? block_rows_ : axis == column_axis ? block_columns_ : 1;
    counts.push_back(DivideRoundingUp(dims[axis], step));
    steps[kTo].push_back(step * nest.strides(kTo)[axis]);
    steps[kFrom].push_back(step * from_strides[axis]);
    steps[kRow].push_back(axis == row_axis ? step : 0);
    steps[kColumn].push_back(axis == column_axis ? step : 0);
  }
  blocks_.emplace(counts, steps);
}

void StridedCopy::Run(void* to, const void* from, ThreadPool& threads) const {
  if (copy_ == nullptr) return;
  std::byte* out = static_cast<std::byte*>(to) + to_offset_ * width_;
  const std::byte* in = static_cast<const std::byte*>(from) + from_offset_ * width_;
  if (!blocks_) return copy_(out, in, plane_);

  const auto copy_run = [&](int64_t /*position*/, auto at, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      Block block = plane_;
      block.rows = std::min(block_rows_, plane_.rows - at[kRow]);
      block.columns = std::min(block_columns_, plane_.columns - at[kColumn]);
      copy_(out + at[kTo] * width_, in + at[kFrom] * width_, block);
      for (int k = 0; k < kOperands; ++k) at[k] += blocks_->strides(k).back();
    }
  };
  threads.ForRanges(blocks_->size(), blocks_per_task_, [&](int64_t begin, int64_t end, int) {
    blocks_->ForEachRun(begin, end, copy_run);
  });
}

void CopyDense(const Tensor& to, const Tensor& from, ThreadPool& threads) {
  if (to.data == from.data) return;
  threads.ForRanges(to.byte_size(), kCopyTaskBytes, [&](int64_t begin, int64_t end, int) {
    std::memcpy(to.as<std::byte>() + begin, from.as<std::byte>() + begin, end - begin);
  });
}

void Fill(const Tensor& to, const void* element, ThreadPool& threads) {
  StridedCopy fill;
  fill.Plan(to.element_bytes(), {to.size()}, {.strides = {1}}, {.strides = {0}});
  fill.Run(to.data, element, threads);
}

}  // namespace tenon::cpu
