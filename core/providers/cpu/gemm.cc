#include "core/providers/cpu/gemm.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace tenon::cpu {
namespace {

struct BlockLimits {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// The factor that the inner loop sweeps must stay in the second-level cache. That is A when B is a
// weight. Otherwise it is B, which each row block packs anew, so rows are split only for threads.
constexpr BlockLimits kLimitsForSweptA = {.rows = 132, .columns = 64, .depth = 512};
constexpr BlockLimits kLimitsForSweptB = {.rows = 4096, .columns = 256, .depth = 256};

// Packing or fetching a row of a panel takes about as long as multiplying it by this many rows.
constexpr int64_t kPanelCostInRows = 6;

// Multiply-adds that take some 10 microseconds: the least that is worth handing to a thread.
constexpr double kMinTaskWork = 4e5;

// Part `index` of `parts` nearly equal ones of [0, size), which is cut only between `units`.
IndexRange Part(int64_t index, int64_t parts, int64_t units, int64_t unit_size, int64_t size) {
  const auto bound = [&](int64_t i) {
    return std::min(size, (i * (units / parts) + std::min(i, units % parts)) * unit_size);
  };
  return {bound(index), bound(index + 1)};
}

}  // namespace

Gemm::Gemm(const GemmRoutines& routines, const GemmShape& shape, Weights weights,
           FusedActivation activation, int threads)
    : routines_(&routines),
      shape_(shape),
      weights_(weights),
      activation_(activation),
      threads_(threads),
      strips_(DivideRoundingUp(shape.m, kTileRows)),
      panels_(DivideRoundingUp(shape.n, routines.panel_width)) {
  const BlockLimits& limits = weights == Weights::kB ? kLimitsForSweptA : kLimitsForSweptB;
  row_blocks_ = DivideRoundingUp(shape.m, limits.rows);
  column_blocks_ = DivideRoundingUp(shape.n, limits.columns);
  if (shape.k > 0) {
    depth_block_size_ = DivideRoundingUp(shape.k, DivideRoundingUp(shape.k, limits.depth));
  }

  const double work = static_cast<double>(shape.count) * (shape.m + kPanelCostInRows) * panels_ *
                      routines.panel_width * (shape.k + 1);
  const double worthwhile_tasks = std::max(work / kMinTaskWork, 1.0);
  Partition(static_cast<int>(std::min<double>(threads, worthwhile_tasks)));
  const int64_t tasks = shape.count * row_blocks_ * column_blocks_;
  grain_ = std::max<int64_t>(static_cast<int64_t>(tasks / std::floor(worthwhile_tasks)), 1);

  if (weights != Weights::kB) {
    packed_block_size_ =
        DivideRoundingUp(panels_, column_blocks_) * routines.panel_width * depth_block_size_;
    if (grain_ >= tasks) threads_ = 1;
  }
}

// Cuts the blocks further, in the way that lets the last of `threads` finish first.
void Gemm::Partition(int threads) {
  const int64_t least_rows = row_blocks_;
  const int64_t least_columns = column_blocks_;
  double best_time = std::numeric_limits<double>::infinity();
  for (int64_t rows = least_rows; rows < least_rows + threads && rows <= strips_; ++rows) {
    const int64_t bands = shape_.count * rows;
    const int64_t columns = std::min(RoundUp(bands * least_columns, threads) / bands, panels_);
    const double task_time = (DivideRoundingUp(strips_, rows) * kTileRows + kPanelCostInRows) *
                             (DivideRoundingUp(panels_, columns) + 0.5);
    const double time = DivideRoundingUp(bands * columns, threads) * task_time;
    if (time < best_time) {
      best_time = time;
      row_blocks_ = rows;
      column_blocks_ = columns;
    }
  }
}

void Gemm::Run(ThreadPool& threads, std::byte* scratch, Products products,
               const Packer* packer) const {
  const int64_t tasks = shape_.count * row_blocks_ * column_blocks_;
  threads.ForRanges(tasks, grain_, [&](int64_t begin, int64_t end, int worker) {
    float* packed = reinterpret_cast<float*>(scratch) + worker * packed_block_size_;
    for (int64_t task = begin; task < end; ++task) RunTask(task, products, packer, packed);
  });
}

void Gemm::RunTask(int64_t task, Products products, const Packer* packer, float* packed) const {
  static constexpr float kZero = 0;
  const auto [count, m, n, k] = shape_;
  const int64_t width = routines_->panel_width;
  const int64_t band = task / column_blocks_;
  const int64_t index = band / row_blocks_;
  const IndexRange rows = Part(band % row_blocks_, row_blocks_, strips_, kTileRows, m);
  const IndexRange columns = Part(task % column_blocks_, column_blocks_, panels_, width, n);
  const Product product = products(index);

  GemmBlock block = {
      .rows = rows.size(),
      .columns = columns.size(),
      .initial =
          product.bias.data ? product.bias.From(rows.begin, columns.begin) : MatrixView{&kZero},
      .c = product.c + rows.begin * n + columns.begin,
      .c_row_stride = n,
      .activation = activation_,
      .weights = weights_,
  };
  if (k == 0) routines_->multiply(block);

  for (int64_t begin = 0; begin < k; begin += depth_block_size_) {
    const int64_t end = std::min(begin + depth_block_size_, k);
    block.depth = end - begin;
    block.activation = end == k ? activation_ : FusedActivation::kNone;

    if (weights_ == Weights::kA) {
      const float* strips = product.a.data + rows.begin * k;
      block.a = {strips + begin * kTileRows, 1, kTileRows};
      block.a_strip_stride = k * kTileRows;
      block.next_weights = end < k ? strips + end * kTileRows : strips;
    } else {
      block.a = product.a.From(rows.begin, begin);
      block.a_strip_stride = product.a.row_stride * kTileRows;
    }

    if (weights_ == Weights::kB) {
      const float* panels = product.b.data + columns.begin * k;
      block.b = panels + begin * width;
      block.b_panel_stride = k * width;
      block.next_weights = end < k ? panels + end * width : product.b.data + columns.end * k;
    } else {
      block.b = packed;
      block.b_panel_stride = block.depth * width;
      if (packer != nullptr) {
        (*packer)(index, {begin, end}, columns, packed);
      } else {
        routines_->pack(product.b.From(begin, columns.begin), block.depth, block.columns, width,
                        block.b_panel_stride, packed);
      }
    }

    routines_->multiply(block);
    block.initial = {block.c, n, 1};
  }
}

absl::StatusOr<const float*> PackWeights(const GemmRoutines& routines, const Constant& constant,
                                         const PackedShape& shape, bool transposed,
                                         WeightStore& store) {
  // The constant's lines are the matrices' rows or, if transposed, their columns, of which a chunk
  // must hold whole panels.
  const int64_t lines = transposed ? shape.columns : shape.rows;
  const int64_t line_size = transposed ? shape.rows : shape.columns;
  const int64_t panel_stride = shape.rows * shape.width;
  const auto pack = [&](std::byte* bytes) -> absl::Status {
    if (constant.size() == 0) return absl::OkStatus();
    const int64_t chunk_lines = RoundUp(
        DivideRoundingUp(kReadChunkBytes / sizeof(float), line_size), transposed ? shape.width : 1);
    std::vector<float> chunk(std::min(chunk_lines, lines) * line_size);
    for (int64_t matrix = 0; matrix < shape.count; ++matrix) {
      float* panels = reinterpret_cast<float*>(bytes) + matrix * shape.matrix_size();
      for (int64_t line = 0; line < lines; line += chunk_lines) {
        const int64_t count = std::min(chunk_lines, lines - line);
        TENON_RETURN_IF_ERROR(
            constant.Read((matrix * lines + line) * line_size * sizeof(float),
                          std::as_writable_bytes(std::span(chunk).first(count * line_size))));
        if (transposed) {
          routines.pack({chunk.data(), 1, line_size}, shape.rows, count, shape.width, panel_stride,
                        panels + line * shape.rows);
        } else {
          routines.pack({chunk.data(), line_size, 1}, count, shape.columns, shape.width,
                        panel_stride, panels + line * shape.width);
        }
      }
    }
    return absl::OkStatus();
  };
  const std::string format =
      absl::StrCat(shape.count, transposed ? " transposed" : "", " in panels of ", shape.width);
  const size_t bytes = shape.count * shape.matrix_size() * sizeof(float);
  TENON_ASSIGN_OR_RETURN(void* packed,
                         store.Packed(constant, Location::kHost, format, bytes, pack));
  return static_cast<const float*>(packed);
}

}  // namespace tenon::cpu
