#include "core/providers/cpu/gemm.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/providers/cpu/cache.h"

namespace tenon::cpu {
namespace {

struct BlockLimits {
  int64_t rows;
  int64_t columns;
};

// The factor that the inner loop sweeps must stay in the second-level cache. Unless B is a weight,
// that is B, which each row block packs anew, so rows are split only for threads.
constexpr BlockLimits kLimitsForSweptB = {.rows = 700 * kTileRows, .columns = 128};

// Rows of a thousand floats fill the cache. Each block of columns gathers its A anew.
BlockLimits LimitsForSweptA(bool gathers_a) {
  return {.rows = RoundUp(CacheBytes() / 4096, kTileRows), .columns = gathers_a ? 256 : 64};
}

// From [channels, taps] to [taps, channels], in each line of the size of `room`.
void PutChannelsLast(std::span<float> lines, int64_t taps, std::span<float> room) {
  const int64_t channels = std::ssize(room) / taps;
  for (size_t line = 0; line < lines.size(); line += room.size()) {
    std::copy_n(&lines[line], room.size(), room.begin());
    for (int64_t tap = 0; tap < taps; ++tap) {
      float* const to = &lines[line + tap * channels];
      for (int64_t channel = 0; channel < channels; ++channel) {
        to[channel] = room[channel * taps + tap];
      }
    }
  }
}

}  // namespace

Gemm::Gemm(const GemmRoutines& routines, const GemmShape& shape, const GemmOptions& options,
           int threads)
    : routines_(&routines),
      shape_(shape),
      weights_(options.weights),
      activation_(options.activation) {
  const bool sums_apart =
      options.residual_after_activation && activation_ != FusedActivation::kNone;
  BlockLimits limits =
      weights_ == Weights::kB || sums_apart ? LimitsForSweptA(options.gathers_a) : kLimitsForSweptB;
  if (StreamsWeights(weights_, shape.m)) {
    // A block of one tile reads each of its panels from end to end, through all the depth blocks.
    limits.columns = PanelsAbreast(shape.m) * routines.panel_width;
  }
  grid_ = BlockGrid(shape, routines.panel_width, limits.rows, limits.columns, threads);
  if (shape.k > 0) {
    depth_block_size_ = DivideRoundingUp(shape.k, DivideRoundingUp(shape.k, kMaxBlockDepth));
  }
  if (weights_ != Weights::kB) packed_block_size_ = grid_.block_columns() * depth_block_size_;
  if (options.gathers_a) packed_block_size_ = grid_.block_rows() * kMaxBlockDepth;
  if (sums_apart) sums_size_ = grid_.block_rows() * grid_.block_columns();
}

void Gemm::Run(ThreadPool& threads, std::byte* scratch, Products products,
               const Packer* packer) const {
  grid_.ForEach(threads, [&](const BlockGrid::Block& block, int worker) {
    ComputeBlock(block, products(block.product), packer,
                 reinterpret_cast<float*>(scratch) + worker * worker_size());
  });
}

void Gemm::ComputeBlock(const BlockGrid::Block& part, const Product& product, const Packer* packer,
                        float* scratch) const {
  const auto& [index, rows, columns] = part;
  const int64_t n = shape_.n;
  const int64_t corner = rows.begin * n + columns.begin;
  float* const c = product.c + corner;
  GemmBlock block = {
      .rows = rows.size(),
      .columns = columns.size(),
      .initial = product.bias.data ? product.bias.From(rows.begin, columns.begin) : MatrixView(),
      .c = c,
      .c_row_stride = n,
      .activation = activation_,
      .weights = weights_,
  };
  if (product.residual == nullptr) return MultiplyBlock(block, part, product, packer, scratch);

  const MatrixView residual = {product.residual + corner, n, 1};
  if (sums_size_ > 0) {
    block.c = scratch + packed_block_size_;
    block.c_row_stride = grid_.block_columns();
    MultiplyBlock(block, part, product, packer, scratch);
    routines_->add(residual, {block.c, block.c_row_stride, 1}, block.rows, block.columns, c, n);
    return;
  }
  block.bias = std::exchange(block.initial, residual);
  MultiplyBlock(block, part, product, packer, scratch);
}

void Gemm::MultiplyBlock(GemmBlock block, const BlockGrid::Block& part, const Product& product,
                         const Packer* packer, float* packed) const {
  const auto& [index, rows, columns] = part;
  const int64_t n = shape_.n;
  const int64_t k = shape_.k;
  const int64_t width = routines_->panel_width;
  if (k == 0) routines_->multiply(block);

  for (int64_t begin = 0; begin < k; begin += depth_block_size_) {
    const int64_t end = std::min(begin + depth_block_size_, k);
    block.depth = end - begin;
    block.activation = end == k ? activation_ : FusedActivation::kNone;

    if (weights_ == Weights::kA) {
      const float* strips = product.a.data + rows.begin * k;
      block.a = {strips + begin * kTileRows, 1, kTileRows};
      block.a_strip_stride = k * kTileRows;
      block.next_weights = end < k ? strips + end * kTileRows : nullptr;
    } else if (weights_ == Weights::kB && packer != nullptr) {
      (*packer)(index, rows, {begin, end}, packed);
      block.a = {packed, block.depth, 1};
      block.a_strip_stride = block.depth * kTileRows;
    } else {
      block.a = product.a.From(rows.begin, begin);
      block.a_strip_stride = product.a.row_stride * kTileRows;
    }

    if (weights_ == Weights::kB) {
      const float* panels = product.b.data + columns.begin * k;
      block.b = panels + begin * width;
      block.b_panel_stride = k * width;
      const float* next_panels = columns.end < n ? product.b.data + columns.end * k : nullptr;
      block.next_weights = end < k ? panels + end * width : next_panels;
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
    block.initial = {block.c, block.c_row_stride, 1};
    block.bias = {};
  }
}

const Weight* PackWeights(const GemmRoutines& routines, const Constant& constant,
                          const PackedShape& shape, bool transposed, WeightStore& store) {
  // The constant's lines are the matrices' rows or, if transposed, their columns, of which a chunk
  // must hold whole panels.
  const int64_t lines = transposed ? shape.columns : shape.rows;
  const int64_t line_size = transposed ? shape.rows : shape.columns;
  const int64_t panel_stride = shape.rows * shape.width;
  const int64_t chunk_lines =
      RoundUp(DivideRoundingUp(kReadChunkBytes / sizeof(float), std::max<int64_t>(line_size, 1)),
              transposed ? shape.width : 1);
  const size_t chunk_size = std::min(chunk_lines, lines) * line_size;
  const size_t room_size = shape.taps > 1 ? line_size : 0;
  const auto pack = [=, &routines, &constant](std::byte* bytes) -> absl::Status {
    if (constant.size() == 0) return absl::OkStatus();
    std::vector<float> chunk(chunk_size);
    std::vector<float> room(room_size);
    for (int64_t matrix = 0; matrix < shape.count; ++matrix) {
      float* panels = reinterpret_cast<float*>(bytes) + matrix * shape.matrix_size();
      for (int64_t line = 0; line < lines; line += chunk_lines) {
        const int64_t count = std::min(chunk_lines, lines - line);
        const std::span<float> read = std::span(chunk).first(count * line_size);
        TENON_RETURN_IF_ERROR(constant.Read((matrix * lines + line) * line_size * sizeof(float),
                                            std::as_writable_bytes(read)));
        if (shape.taps > 1) PutChannelsLast(read, shape.taps, room);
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
  const std::string format = absl::StrCat(shape.count, transposed ? " transposed" : "",
                                          " in panels of ", shape.width, " by ", shape.taps);
  const size_t bytes = shape.count * shape.matrix_size() * sizeof(float);
  return store.Packed(constant, format, bytes, (chunk_size + room_size) * sizeof(float), pack);
}

}  // namespace tenon::cpu
