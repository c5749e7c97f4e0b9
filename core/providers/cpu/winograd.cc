#include "core/providers/cpu/winograd.h"

#include <algorithm>

#include "core/providers/cpu/cache.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kTaps = 9;

// So many share the cost of transforming the patches.
constexpr int64_t kBlockFilters = 512;

// An odd number of these between points keeps them from falling in one set of the cache.
constexpr int64_t kCacheLine = 16;

// More of them spread the cost of transforming the filters, but a thread's scratch should stay in
// three quarters of the cache.
int64_t SquaresPerBlock(int64_t panel_width) {
  const int64_t floats = CacheBytes() * 3 / 4 / kWinogradPoints / int64_t{sizeof(float)};
  const int64_t squares =
      (floats - kWinogradChannels * panel_width) / (kWinogradChannels + panel_width);
  return std::clamp<int64_t>(squares / kTileRows, 5, 11) * kTileRows;
}

int64_t CountSquares(const ConvGeometry& conv) {
  const auto& [depth, height, width] = conv.window.axes;
  return conv.batch * DivideRoundingUp(height.output, 2) * DivideRoundingUp(width.output, 2);
}

}  // namespace

bool Winograd::Suits(const ConvGeometry& conv) {
  const auto suits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 4;
  };
  return suits(conv.window.axes[1]) && suits(conv.window.axes[2]) && conv.channels >= 16;
}

Winograd::Winograd(const GemmRoutines& gemm, const WinogradRoutines& transforms,
                   const ConvGeometry& conv, bool rectify, int threads)
    : gemm_(&gemm),
      transforms_(&transforms),
      channels_(conv.channels),
      filters_(conv.filters),
      rectify_(rectify),
      grid_({.m = CountSquares(conv), .n = filters_, .k = channels_ * kWinogradPoints},
            gemm.panel_width, SquaresPerBlock(gemm.panel_width), kBlockFilters, threads),
      point_stride_(RoundUp(grid_.block_rows() * (kWinogradChannels + gemm.panel_width) +
                                kWinogradChannels * gemm.panel_width,
                            2 * kCacheLine) +
                    kCacheLine) {}

void Winograd::Run(ThreadPool& threads, std::byte* scratch, const ImageConv& conv) const {
  grid_.ForEach(threads, [&](const BlockGrid::Block& block, int worker) {
    Convolve(conv, block, reinterpret_cast<float*>(scratch) + worker * worker_size());
  });
}

void Winograd::Convolve(const ImageConv& conv, const BlockGrid::Block& block,
                        float* scratch) const {
  const int64_t width = gemm_->panel_width;
  const int64_t tap_stride = channels_ * width;
  const PointMatrices patches = {scratch, kWinogradChannels, point_stride_};
  const PointMatrices filters = {patches.data + grid_.block_rows() * kWinogradChannels, width,
                                 point_stride_};
  const PointMatrices products = {filters.data + kWinogradChannels * width, width, point_stride_};
  const auto weights_at = [&](int64_t channel, int64_t filter) {
    return conv.filters + filter * kTaps * channels_ + channel * width;
  };

  for (int64_t channel = 0; channel < channels_; channel += kWinogradChannels) {
    const int64_t depth = std::min(kWinogradChannels, channels_ - channel);
    const bool is_first = channel == 0;
    const bool is_last = channel + depth == channels_;
    transforms_->transform_patches({conv.window, block.rows, depth, channels_},
                                   conv.input + channel, patches);

    for (int64_t filter = block.columns.begin; filter < block.columns.end; filter += width) {
      const int64_t count = std::min(width, filters_ - filter);
      transforms_->transform_filters(weights_at(channel, filter), tap_stride, depth, filters);
      const float* const next =
          filter + width < block.columns.end
              ? weights_at(channel, filter + width)
              : weights_at(is_last ? 0 : channel + depth, block.columns.begin);
      for (int64_t point = 0; point < kWinogradPoints; ++point) {
        const int64_t at = point * point_stride_;
        gemm_->multiply({.rows = block.rows.size(),
                         .columns = RoundUp(count, gemm_->lanes),
                         .depth = depth,
                         .a = {patches.data + at, kWinogradChannels, 1},
                         .a_strip_stride = kTileRows * kWinogradChannels,
                         .b = filters.data + at,
                         .c = products.data + at,
                         .c_row_stride = width,
                         .weights = point < kTaps ? Weights::kB : Weights::kNeither,
                         .next_weights = point < kTaps ? next + point * tap_stride : nullptr});
      }

      const float* const before = is_first ? conv.residual : conv.output;
      transforms_->add_outputs({conv.window, block.rows, count, filters_}, products,
                               {.bias = is_first && conv.bias ? conv.bias + filter : nullptr,
                                .before = before ? before + filter : nullptr,
                                .output = conv.output + filter,
                                .rectify = rectify_ && is_last});
    }
  }
}

}  // namespace tenon::cpu
