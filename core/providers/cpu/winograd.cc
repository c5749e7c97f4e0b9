#include "core/providers/cpu/winograd.h"

#include <algorithm>

namespace tenon::cpu {
namespace {

constexpr int64_t kTaps = 9;

// A block's transformed patches must stay in the second-level cache. Within that, more squares
// spread the cost of transforming the filters, more channels that of the outputs, and more filters
// that of the patches.
constexpr int64_t kBlockSquares = 64;
constexpr int64_t kBlockChannels = 64;
constexpr int64_t kBlockFilters = 44 * kTileRows;

// A filter's sums for a block: the upper rows of its squares, then the lower.
constexpr int64_t kSumsRow = 2 * kBlockSquares;
constexpr int64_t kSumsSize = 2 * kSumsRow;

// Keeps the 16 points of a transform from falling in one set of the cache.
constexpr int64_t kCacheLine = 16;

Window PatchesOf(Window window) {
  for (WindowAxis& axis : std::span(window.axes).last(2)) {
    axis.kernel = 4;
    axis.stride = 2;
    axis.output = DivideRoundingUp(axis.output, 2);
  }
  return window;
}

}  // namespace

// One thread's scratch. The sums of its block's filters follow it.
struct alignas(64) Winograd::Workspace {
  float raw_patches[4096];  // Small enough for the first-level cache.
  float patches[kWinogradPoints][kBlockChannels * kBlockSquares + kCacheLine];
  float filters[kWinogradPoints][kBlockChannels * kWinogradFilterStride + kCacheLine];
  float products[kWinogradPoints][kTileRows * kBlockSquares + kCacheLine];
};

bool Winograd::Suits(const ConvGeometry& conv) {
  const auto suits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 6;
  };
  const auto& [depth, height, width] = conv.window.axes;
  return depth.is_identity() && suits(height) && suits(width) && conv.channels >= 16 &&
         conv.filters >= 16 && FitsWindowRoutines(PatchesOf(conv.window));
}

Winograd::Winograd(const ConvRoutines& routines, const ConvGeometry& conv,
                   FusedActivation activation, int threads)
    : routines_(routines),
      conv_(conv),
      activation_(activation),
      patches_(PatchesOf(conv.window)),
      grid_({.count = conv.batch * conv.groups,
             .m = conv.filters,
             .n = patches_.output_size(),
             .k = conv.channels * kWinogradPoints},
            routines.gemm->panel_width, kBlockFilters, kBlockSquares, threads) {}

size_t Winograd::workspace_bytes() const {
  return sizeof(Workspace) + grid_.block_rows() * kSumsSize * sizeof(float);
}

void Winograd::Run(ThreadPool& threads, std::byte* scratch, const ConvOperands& operands) const {
  grid_.ForEach(threads, [&](const Block& block, int worker) {
    std::byte* const own = scratch + worker * workspace_bytes();
    Convolve(operands, block, *reinterpret_cast<Workspace*>(own),
             reinterpret_cast<float*>(own + sizeof(Workspace)));
  });
}

// Calls `visit(offset in a filter's sums, offset in its plane, count)` for runs that cover these
// squares, less what overhangs an odd height or width.
template <typename Visit>
void Winograd::ForEachRun(IndexRange squares, Visit visit) const {
  const int64_t height = conv_.window.axes[1].output;
  const int64_t width = conv_.window.axes[2].output;
  for (int64_t square = squares.begin; square < squares.end;) {
    const auto [z, y, x] = patches_.Coordinates(square);
    const int64_t run = std::min(patches_.axes[2].output - x, squares.end - square);
    const int64_t count = std::min(2 * run, width - 2 * x);
    const int64_t sum = 2 * (square - squares.begin);
    const int64_t output = (z * height + 2 * y) * width + 2 * x;
    visit(sum, output, count);
    if (2 * y + 1 < height) visit(sum + kSumsRow, output + width, count);
    square += run;
  }
}

void Winograd::Convolve(const ConvOperands& operands, const Block& block, Workspace& space,
                        float* sums) const {
  const int64_t group = block.product % conv_.groups;
  const int64_t filter_size = conv_.channels * kTaps;
  const float* const filters =
      operands.filters +
      (group * RoundUp(conv_.filters, kTileRows) + block.rows.begin) * filter_size;
  const int64_t filter_count = block.rows.size();
  const int64_t squares = block.columns.size();

  for (int64_t f = 0; f < filter_count; ++f) {
    const int64_t filter = group * conv_.filters + block.rows.begin + f;
    std::fill_n(sums + f * kSumsSize, kSumsSize, operands.bias ? operands.bias[filter] : 0.0F);
  }

  for (int64_t first = 0; first < conv_.channels; first += kBlockChannels) {
    const IndexRange channels = {first, std::min(first + kBlockChannels, conv_.channels)};
    TransformPatches(operands, block, channels, space);
    for (int64_t f = 0; f < filter_count; f += kTileRows) {
      const int64_t rows = std::min(kTileRows, filter_count - f);
      const float* const strip = filters + f * filter_size + first * kTaps * kTileRows;
      routines_.winograd->transform_filters(strip, channels.size(), space.filters[0],
                                            std::ssize(space.filters[0]));
      MultiplyPoints(rows, squares, channels.size(),
                     f + rows < filter_count ? strip + kTileRows * filter_size : strip, space);
      for (int64_t r = 0; r < rows; ++r) {
        float* const upper = sums + (f + r) * kSumsSize;
        routines_.winograd->add_outputs(&space.products[0][r * kBlockSquares],
                                        std::ssize(space.products[0]), squares, upper,
                                        upper + kSumsRow);
      }
    }
  }

  for (int64_t f = 0; f < filter_count; ++f) {
    const int64_t plane =
        (block.product * conv_.filters + block.rows.begin + f) * conv_.window.output_size();
    float* const upper = sums + f * kSumsSize;
    if (operands.residual != nullptr) {
      ForEachRun(block.columns, [&](int64_t sum, int64_t output, int64_t count) {
        for (int64_t i = 0; i < count; ++i) upper[sum + i] += operands.residual[plane + output + i];
      });
    }
    for (float* row : {upper, upper + kSumsRow}) {
      routines_.gemm->activate(activation_, row, RoundUp(2 * squares, routines_.gemm->lanes));
    }
    ForEachRun(block.columns, [&](int64_t sum, int64_t output, int64_t count) {
      std::copy_n(upper + sum, count, operands.output + plane + output);
    });
  }
}

// Leaves a packed matrix [channels, squares] at each point.
void Winograd::TransformPatches(const ConvOperands& operands, const Block& block,
                                IndexRange channels, Workspace& space) const {
  const int64_t width = routines_.gemm->panel_width;
  const int64_t run = std::ssize(space.raw_patches) / (kWinogradPoints * width);
  for (int64_t first = 0; first < channels.size(); first += run) {
    const int64_t count = std::min(run, channels.size() - first);
    const int64_t first_plane = block.product * conv_.channels + channels.begin + first;
    for (int64_t i = 0; i < block.columns.size(); i += width) {
      const IndexRange panel = {block.columns.begin + i,
                                std::min(block.columns.begin + i + width, block.columns.end)};
      routines_.window->pack_patches(patches_, operands.input, first_plane,
                                     {0, count * kWinogradPoints}, panel, width, space.raw_patches);
      routines_.winograd->transform_patches(space.raw_patches, count, width, panel.size(),
                                            &space.patches[0][i * channels.size() + first * width],
                                            std::ssize(space.patches[0]));
    }
  }
}

// Meanwhile it fetches `next_filters`, a sixteenth at each point.
void Winograd::MultiplyPoints(int64_t filters, int64_t squares, int64_t channels,
                              const float* next_filters, Workspace& space) const {
  const bool lone = squares % routines_.gemm->panel_width <= kLoneColumns;
  const int64_t columns = lone ? squares : RoundUp(squares, routines_.gemm->lanes);
  for (int64_t p = 0; p < kWinogradPoints; ++p) {
    routines_.gemm->multiply({
        .rows = filters,
        .columns = columns,
        .depth = channels,
        .a = {space.filters[p], 1, kWinogradFilterStride},
        .b = space.patches[p],
        .b_panel_stride = channels * routines_.gemm->panel_width,
        .c = space.products[p],
        .c_row_stride = kBlockSquares,
        .weights = Weights::kA,
        .next_weights = next_filters + p * channels * kTaps * kTileRows / kWinogradPoints,
    });
  }
}

}  // namespace tenon::cpu
