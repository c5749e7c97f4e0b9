#include "core/providers/cpu/winograd_simd.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/winograd_simd.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "core/providers/cpu/vector_loop-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

constexpr D d;
constexpr int64_t kLanes = hn::MaxLanes(d);

// Each transform of a matrix is one of these along its columns, and again along its rows.

HWY_INLINE std::array<V, 4> OfFilter(V a, V b, V c) {
  const V half = hn::Set(d, 0.5F);
  const V ends = hn::Mul(hn::Add(a, c), half);
  return {a, hn::MulAdd(b, half, ends), hn::NegMulAdd(b, half, ends), c};
}

HWY_INLINE std::array<V, 4> OfPatch(V a, V b, V c, V e) {
  return {hn::Sub(a, c), hn::Add(b, c), hn::Sub(c, b), hn::Sub(b, e)};
}

HWY_INLINE std::array<V, 2> OfProducts(V a, V b, V c, V e) {
  return {hn::Add(hn::Add(a, b), c), hn::Sub(hn::Sub(b, c), e)};
}

HWY_INLINE void StorePoints(const std::array<V, 4>& row, int i, float* to, int64_t point_stride) {
  HWY_UNROLL(4)
  for (int j = 0; j < 4; ++j) hn::Store(row[j], d, to + (4 * i + j) * point_stride);
}

// Calls `body(row, image, y, x)` with each square's row in the matrices, and its first output.
template <typename Body>
HWY_INLINE void ForEachSquare(const Squares& squares, const Body& body) {
  const int64_t down = DivideRoundingUp(squares.window.axes[1].output, 2);
  const int64_t across = DivideRoundingUp(squares.window.axes[2].output, 2);
  int64_t x = squares.numbers.begin % across;
  int64_t y = squares.numbers.begin / across % down;
  int64_t image = squares.numbers.begin / across / down;
  for (int64_t row = 0; row < squares.numbers.size(); ++row) {
    body(row, image, 2 * y, 2 * x);
    if (++x < across) continue;
    x = 0;
    if (++y < down) continue;
    y = 0;
    ++image;
  }
}

HWY_FLATTEN void TransformFilters(const float* filters, int64_t tap_stride, int64_t channels,
                                  PointMatrices points) {
  for (int64_t at = 0; at < channels * points.row_stride; at += kLanes) {
    const auto column = [&](int j) HWY_ATTR {
      const float* const top = filters + j * tap_stride + at;
      return OfFilter(hn::Load(d, top), hn::Load(d, top + 3 * tap_stride),
                      hn::Load(d, top + 6 * tap_stride));
    };
    const std::array columns = {column(0), column(1), column(2)};
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) {
      StorePoints(OfFilter(columns[0][i], columns[1][i], columns[2][i]), i, points.data + at,
                  points.point_stride);
    }
  }
}

HWY_FLATTEN void TransformPatches(const Squares& squares, const float* input,
                                  PointMatrices points) {
  static constexpr float kPadding[kWinogradChannels] = {};
  const WindowAxis& height = squares.window.axes[1];
  const WindowAxis& width = squares.window.axes[2];
  ForEachSquare(squares, [&](int64_t row, int64_t image, int64_t y, int64_t x) HWY_ATTR {
    const float* pixels[4][4];
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < 4; ++j) {
        const int64_t down = height.InputAt(y, i);
        const int64_t across = width.InputAt(x, j);
        const bool inside = down >= 0 && down < height.input && across >= 0 && across < width.input;
        pixels[i][j] = inside ? input + ((image * height.input + down) * width.input + across) *
                                            squares.pixel_stride
                              : kPadding;
      }
    }
    ForEachVector(d, squares.channels, [&](int64_t channel, auto part) HWY_ATTR {
      const auto column = [&](int j) HWY_ATTR {
        const auto load = [&](int i) HWY_ATTR { return part.Load(d, pixels[i][j] + channel); };
        return OfPatch(load(0), load(1), load(2), load(3));
      };
      const std::array columns = {column(0), column(1), column(2), column(3)};
      HWY_UNROLL(4)
      for (int i = 0; i < 4; ++i) {
        StorePoints(OfPatch(columns[0][i], columns[1][i], columns[2][i], columns[3][i]), i,
                    points.data + row * points.row_stride + channel, points.point_stride);
      }
    });
  });
}

HWY_FLATTEN void AddOutputs(const Squares& squares, PointMatrices points, const SquareSums& sums) {
  const int64_t height = squares.window.axes[1].output;
  const int64_t width = squares.window.axes[2].output;
  ForEachSquare(squares, [&](int64_t row, int64_t image, int64_t y, int64_t x) HWY_ATTR {
    ForEachVector(d, squares.channels, [&](int64_t channel, auto part) HWY_ATTR {
      const float* const products = points.data + row * points.row_stride + channel;
      const auto column = [&](int j) HWY_ATTR {
        const auto load = [&](int i) HWY_ATTR {
          return hn::Load(d, products + (4 * i + j) * points.point_stride);
        };
        return OfProducts(load(0), load(1), load(2), load(3));
      };
      const std::array columns = {column(0), column(1), column(2), column(3)};
      const V bias = sums.bias != nullptr ? part.Load(d, sums.bias + channel) : hn::Zero(d);
      HWY_UNROLL(2)
      for (int i = 0; i < 2; ++i) {
        const auto pair = OfProducts(columns[0][i], columns[1][i], columns[2][i], columns[3][i]);
        HWY_UNROLL(2)
        for (int j = 0; j < 2; ++j) {
          if (y + i == height || x + j == width) continue;  // An odd size has an overhang.
          const int64_t at =
              ((image * height + y + i) * width + x + j) * squares.pixel_stride + channel;
          V sum = hn::Add(pair[j], bias);
          if (sums.before != nullptr) sum = hn::Add(sum, part.Load(d, sums.before + at));
          part.Store(sums.rectify ? Rectify(sum) : sum, d, sums.output + at);
        }
      }
    });
  });
}

}  // namespace

const WinogradRoutines* WinogradRoutinesOfTarget() {
  static constexpr WinogradRoutines kRoutines = {TransformFilters, TransformPatches, AddOutputs};
  return &kRoutines;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(WinogradRoutinesOfTarget);

const WinogradRoutines& ChooseWinogradRoutines() {
  return *HWY_DYNAMIC_DISPATCH(WinogradRoutinesOfTarget)();
}

}  // namespace tenon::cpu
#endif
