#include "core/providers/cpu/winograd_simd.h"

#include <array>

#include "core/providers/cpu/gemm_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/winograd_simd.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each transform is a matrix M, applied as M X M': to the columns, then to the rows. These three
// apply M to one column or row.

template <typename V>
HWY_INLINE std::array<V, 4> FilterTransform(V g0, V g1, V g2) {
  const V half = hn::Set(hn::DFromV<V>(), 0.5F);
  const V ends = hn::Mul(hn::Add(g0, g2), half);
  return {g0, hn::MulAdd(g1, half, ends), hn::NegMulAdd(g1, half, ends), g2};
}

template <typename V>
HWY_INLINE std::array<V, 4> PatchTransform(V x0, V x1, V x2, V x3) {
  return {hn::Sub(x0, x2), hn::Add(x1, x2), hn::Sub(x2, x1), hn::Sub(x1, x3)};
}

template <typename V>
HWY_INLINE std::array<V, 2> OutputTransform(V m0, V m1, V m2, V m3) {
  return {hn::Add(hn::Add(m0, m1), m2), hn::Sub(hn::Sub(m1, m2), m3)};
}

template <typename V>
HWY_INLINE void StoreRow(const std::array<V, 4>& row, float* points, int64_t point_stride) {
  HWY_UNROLL(4)
  for (int j = 0; j < 4; ++j) hn::Store(row[j], hn::DFromV<V>(), points + j * point_stride);
}

void TransformFilters(const float* filters, int64_t channels, float* points, int64_t point_stride) {
  constexpr hn::CappedTag<float, kWinogradFilterStride> d;
  for (int64_t c = 0; c < channels; ++c, filters += 9 * kTileRows) {
    HWY_UNROLL(2)
    for (int64_t i = 0; i < kTileRows; i += hn::MaxLanes(d)) {
      // Surplus lanes run into the next tap, which the last one lacks.
      const auto tap = [&](int t) HWY_ATTR {
        const float* lanes = filters + t * kTileRows + i;
        return t < 8 ? hn::LoadU(d, lanes) : hn::LoadN(d, lanes, kTileRows - i);
      };
      const auto left = FilterTransform(tap(0), tap(3), tap(6));
      const auto middle = FilterTransform(tap(1), tap(4), tap(7));
      const auto right = FilterTransform(tap(2), tap(5), tap(8));
      float* const to = points + c * kWinogradFilterStride + i;
      HWY_UNROLL(4)
      for (int r = 0; r < 4; ++r) {
        StoreRow(FilterTransform(left[r], middle[r], right[r]), to + 4 * r * point_stride,
                 point_stride);
      }
    }
  }
}

void TransformPatches(const float* patches, int64_t channels, int64_t width, int64_t squares,
                      float* points, int64_t point_stride) {
  constexpr hn::ScalableTag<float> d;
  for (int64_t c = 0; c < channels; ++c, patches += kWinogradPoints * width) {
    for (int64_t i = 0; i < squares; i += hn::MaxLanes(d)) {
      const auto tap = [&](int t) HWY_ATTR { return hn::Load(d, patches + t * width + i); };
      const auto column = [&](int j) HWY_ATTR {
        return PatchTransform(tap(j), tap(j + 4), tap(j + 8), tap(j + 12));
      };
      const std::array columns = {column(0), column(1), column(2), column(3)};
      HWY_UNROLL(4)
      for (int r = 0; r < 4; ++r) {
        StoreRow(PatchTransform(columns[0][r], columns[1][r], columns[2][r], columns[3][r]),
                 points + 4 * r * point_stride + c * width + i, point_stride);
      }
    }
  }
}

void AddOutputs(const float* points, int64_t point_stride, int64_t squares, float* upper,
                float* lower) {
  constexpr hn::ScalableTag<float> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  for (int64_t i = 0; i < squares; i += kLanes) {
    const auto point = [&](int p) HWY_ATTR { return hn::Load(d, points + p * point_stride + i); };
    const auto column = [&](int j) HWY_ATTR {
      return OutputTransform(point(j), point(j + 4), point(j + 8), point(j + 12));
    };
    const std::array columns = {column(0), column(1), column(2), column(3)};
    HWY_UNROLL(2)
    for (int r = 0; r < 2; ++r) {
      const auto [even, odd] =
          OutputTransform(columns[0][r], columns[1][r], columns[2][r], columns[3][r]);
      float* const to = (r == 0 ? upper : lower) + 2 * i;
      hn::Store(hn::Add(hn::Load(d, to), hn::InterleaveWholeLower(d, even, odd)), d, to);
      hn::Store(hn::Add(hn::Load(d, to + kLanes), hn::InterleaveWholeUpper(d, even, odd)), d,
                to + kLanes);
    }
  }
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
