#include "core/providers/cpu/block_grid.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/providers/cpu/gemm_simd.h"

namespace tenon::cpu {
namespace {

// Packing or fetching its part of B costs a block as much as so many more rows would.
constexpr double kExtraRows = 6;

// Multiply-adds that take some 10 to 20 microseconds: the least that is worth handing to a thread.
constexpr double kMinTaskWork = 4e5;

}  // namespace

IndexRange BlockGrid::Axis::Part(int64_t index) const {
  const int64_t least = units() / parts;
  const int64_t larger_parts = units() % parts;
  const auto bound = [&](int64_t i) {
    return std::min(size, (i * least + std::min(i, larger_parts)) * unit);
  };
  return {bound(index), bound(index + 1)};
}

BlockGrid::BlockGrid(const GemmShape& shape, int64_t panel_width, int64_t max_rows,
                     int64_t max_columns, int threads, double extra_panels)
    : count_(shape.count),
      rows_{shape.m, kTileRows, DivideRoundingUp(shape.m, max_rows)},
      columns_{shape.n, panel_width, DivideRoundingUp(shape.n, max_columns)} {
  const double work =
      (shape.m + kExtraRows) * RoundUp(shape.n, panel_width) * (shape.k + 1) * shape.count;
  const double tasks = std::ceil(work / kMinTaskWork);
  Balance(static_cast<int>(std::min<double>(threads, tasks)), extra_panels);
  grain_ = std::max<int64_t>(static_cast<int64_t>(blocks() / tasks), 1);
  workers_ = grain_ < blocks() ? threads : 1;
}

// Cuts the blocks further, in the way that lets the last of `threads` finish first.
void BlockGrid::Balance(int threads, double extra_panels) {
  const int64_t least_column_parts = columns_.parts;
  const int64_t most_row_parts = std::min(rows_.parts + threads - 1, rows_.units());
  double best_time = std::numeric_limits<double>::infinity();
  Axis columns = columns_;
  for (Axis rows = rows_; rows.parts <= most_row_parts; ++rows.parts) {
    const int64_t bands = count_ * rows.parts;
    columns.parts = std::min(RoundUp(bands * least_column_parts, threads) / bands, columns.units());
    const double block_time =
        (rows.largest_part() + kExtraRows) * (columns.largest_part() + extra_panels * columns.unit);
    const double time = DivideRoundingUp(bands * columns.parts, threads) * block_time;
    if (time < best_time) {
      best_time = time;
      rows_ = rows;
      columns_ = columns;
    }
  }
}

void BlockGrid::ForEach(ThreadPool& threads,
                        absl::FunctionRef<void(const Block&, int worker)> body) const {
  threads.ForRanges(blocks(), grain_, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t band = block / columns_.parts;
      body({band / rows_.parts, rows_.Part(band % rows_.parts),
            columns_.Part(block % columns_.parts)},
           worker);
    }
  });
}

}  // namespace tenon::cpu
