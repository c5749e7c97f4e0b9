#include "core/providers/cpu/gemm_bfloat16_simd.h"

#include <algorithm>
#include <array>

#include "core/common/shape.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/gemm_bfloat16_simd.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

#if HWY_NATIVE_DOT_BF16
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> d;
constexpr hn::Repartition<hwy::bfloat16_t, decltype(d)> d_pairs;
using V = hn::Vec<decltype(d)>;

constexpr int64_t kLanes = hn::MaxLanes(d);
constexpr int kPanelVectors = 4;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

template <int kRows>
void MultiplyTile(const GemmBlock& block, int64_t row, int64_t column) {
  V sums[kRows][kPanelVectors];
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) std::fill_n(sums[r], kPanelVectors, hn::Zero(d));

  const float* const a = block.a.From(row, 0).data;
  const float* b = block.b + column / kPanelWidth * block.b_panel_stride;
  for (int64_t k = 0; k < block.depth; ++k, b += kPanelWidth) {
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      const auto pair = hn::BitCast(d_pairs, hn::Set(d, a[r * block.a.row_stride + k]));
      HWY_UNROLL(4)
      for (int v = 0; v < kPanelVectors; ++v) {
        V unused = hn::Zero(d);  // The instruction needs no second sum.
        sums[r][v] = hn::ReorderWidenMulAccumulate(
            d, pair, hn::BitCast(d_pairs, hn::Load(d, b + v * kLanes)), sums[r][v], unused);
      }
    }
  }

  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kPanelVectors; ++v) {
      const int64_t at = column + v * kLanes;
      if (at >= block.columns) continue;
      const size_t lanes = std::min(kLanes, block.columns - at);
      V sum = sums[r][v];
      if (block.initial.data != nullptr) {
        const float* const initial = block.initial.From(row + r, at).data;
        sum = hn::Add(sum, block.initial.column_stride == 0 ? hn::Set(d, *initial)
                                                            : hn::LoadN(d, initial, lanes));
      }
      hn::StoreN(sum, d, block.c + (row + r) * block.c_row_stride + at, lanes);
    }
  }
}

void Multiply(const GemmBlock& block) {
  static constexpr std::array kTiles = {MultiplyTile<1>, MultiplyTile<2>, MultiplyTile<3>,
                                        MultiplyTile<4>, MultiplyTile<5>, MultiplyTile<6>};
  static_assert(kTiles.size() == kTileRows);
  for (int64_t column = 0; column < block.columns; column += kPanelWidth) {
    for (int64_t row = 0; row < block.rows; row += kTileRows) {
      kTiles[std::min(kTileRows, block.rows - row) - 1](block, row, column);
    }
  }
}

void Pack(const uint16_t* matrix, int64_t row_stride, int64_t column_stride, int64_t rows,
          int64_t columns, float* panels) {
  constexpr hn::RebindToUnsigned<decltype(d)> d32;
  constexpr hn::Rebind<uint16_t, decltype(d)> d16;
  const auto load = [&](int64_t row, int64_t column) HWY_ATTR {
    if (row == rows || column >= columns) return hn::Zero(d32);
    const uint16_t* const from = matrix + (row * row_stride + column * column_stride);
    const int64_t lanes = std::min(kLanes, columns - column);
    if (column_stride == 1) return hn::PromoteTo(d32, hn::LoadN(d16, from, lanes));
    uint16_t gathered[kLanes] = {};
    for (int64_t i = 0; i < lanes; ++i) gathered[i] = from[i * column_stride];
    return hn::PromoteTo(d32, hn::LoadU(d16, gathered));
  };
  const int64_t panel_stride = DivideRoundingUp(rows, 2) * kPanelWidth;
  for (int64_t row = 0; row < rows; row += 2, panels += kPanelWidth) {
    for (int64_t column = 0; column < RoundUp(columns, kPanelWidth); column += kLanes) {
      const auto pairs = hn::Or(load(row, column), hn::ShiftLeft<16>(load(row + 1, column)));
      hn::Store(hn::BitCast(d, pairs), d,
                panels + column / kPanelWidth * panel_stride + column % kPanelWidth);
    }
  }
}

}  // namespace

const BFloat16Routines* BFloat16RoutinesOfTarget() {
  static constexpr BFloat16Routines kRoutines = {{kLanes, kPanelWidth, Multiply}, Pack};
  return &kRoutines;
}
#else
const BFloat16Routines* BFloat16RoutinesOfTarget() { return nullptr; }
#endif

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(BFloat16RoutinesOfTarget);

const BFloat16Routines* ChooseBFloat16Routines() {
  return HWY_DYNAMIC_DISPATCH(BFloat16RoutinesOfTarget)();
}

}  // namespace tenon::cpu
#endif
