#include "core/providers/cpu/quantized_simd.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/quantized_simd.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "core/providers/cpu/vector_loop-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> df;
constexpr hn::ScalableTag<int32_t> d32;
constexpr hn::ScalableTag<int16_t> d16;
using Floats = hn::Vec<decltype(df)>;
using Ints = hn::Vec<decltype(d32)>;
using Shorts = hn::Vec<decltype(d16)>;

constexpr int64_t kLanes = hn::MaxLanes(d32);
constexpr int kVectors = 2;
constexpr int64_t kPanelWidth = kVectors * kLanes;

Interval RangeWithZero(const float* values, int64_t count) {
  Floats low = hn::Zero(df);
  Floats high = hn::Zero(df);
  ForEachVector(df, count, [&](int64_t i, auto part) HWY_ATTR {
    const Floats x = part.Load(df, values + i);
    const Floats number = hn::IfThenZeroElse(hn::IsNaN(x), x);
    low = hn::Min(low, number);
    high = hn::Max(high, number);
  });
  return {hn::ReduceMin(df, low), hn::ReduceMax(df, high)};
}

HWY_INLINE Floats QuantizeVector(Floats x, Floats scale, Floats zero, Interval limits) {
  const Floats rounded = hn::Add(hn::Round(hn::Div(x, scale)), zero);
  const Floats low = hn::Set(df, limits.low);
  // What Max makes of NaN depends on the target.
  return hn::Min(hn::IfThenElse(hn::Gt(rounded, low), rounded, low), hn::Set(df, limits.high));
}

// Replaces each vector of values by `map(values, scales, zeros)`.
template <typename Map>
HWY_INLINE void Transform(const Scaling& scaling, float* values, int64_t count, const Map& map) {
  ForEachVector(df, count, [&](int64_t i, auto part) HWY_ATTR {
    const auto load = [&](const float* from) HWY_ATTR {
      return scaling.stride == 0 ? hn::Set(df, *from) : part.Load(df, from + i);
    };
    part.Store(map(part.Load(df, values + i), load(scaling.scales), load(scaling.zeros)), df,
               values + i);
  });
}

void Quantize(const Scaling& scaling, Interval limits, float* values, int64_t count) {
  Transform(scaling, values, count, [limits](Floats x, Floats scale, Floats zero) HWY_ATTR {
    return QuantizeVector(x, scale, zero, limits);
  });
}

void Dequantize(const Scaling& scaling, float* values, int64_t count) {
  Transform(scaling, values, count, [](Floats x, Floats scale, Floats zero) HWY_ATTR {
    return hn::Mul(hn::Sub(x, zero), scale);
  });
}

void QuantizeToBytes(const float* values, int64_t count, float scale, float zero, uint8_t* out) {
  const hn::Rebind<uint8_t, decltype(df)> d8;
  ForEachVector(df, count, [=](int64_t i, auto part) HWY_ATTR {
    const Floats rounded =
        QuantizeVector(part.Load(df, values + i), hn::Set(df, scale), hn::Set(df, zero), {0, 255});
    part.Store(hn::DemoteTo(d8, hn::ConvertInRangeTo(d32, rounded)), d8, out + i);
  });
}

int32_t Widen(const uint8_t* bytes, int64_t count, uint8_t flip, int16_t zero, int16_t* out) {
  const hn::Rebind<uint8_t, decltype(d16)> d8;
  Ints sums = hn::Zero(d32);
  ForEachVector(d16, count, [&](int64_t i, auto part) HWY_ATTR {
    const Shorts wide = hn::PromoteTo(d16, hn::Xor(part.Load(d8, bytes + i), hn::Set(d8, flip)));
    const Shorts centred = part.ZeroUnused(d16, hn::Sub(wide, hn::Set(d16, zero)));
    part.Store(centred, d16, out + i);
    sums = hn::Add(sums, hn::WidenMulPairwiseAdd(d32, centred, hn::Set(d16, 1)));
  });
  return hn::ReduceSum(d32, sums);
}

template <int kRows>
void MultiplyTile(const IntegerProduct& product, int64_t first_row) {
  const hn::Rebind<int8_t, decltype(d16)> d8;
  Ints sums[kRows][kVectors];
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    const Ints a_sum = hn::Set(d32, product.a_sums[first_row + r]);
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = hn::Mul(a_sum, hn::Neg(hn::LoadU(d32, product.b_zeros + v * kLanes)));
    }
  }

  const int64_t depth = 2 * product.pairs;
  const int16_t* const a = product.a + first_row * depth;
  const int8_t* b = product.b;
  for (int64_t k = 0; k < depth; k += 2, b += 2 * kPanelWidth) {
    Shorts b_pairs[kVectors];
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      b_pairs[v] = hn::PromoteTo(d16, hn::LoadU(d8, b + 2 * v * kLanes));
    }
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      int32_t pair;
      std::memcpy(&pair, a + r * depth + k, sizeof(pair));
      const Shorts a_pair = hn::BitCast(d16, hn::Set(d32, pair));
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Add(sums[r][v], hn::WidenMulPairwiseAdd(d32, a_pair, b_pairs[v]));
      }
    }
  }

  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    int32_t* const c = product.c + (first_row + r) * product.c_row_stride;
    HWY_ALIGN int32_t ragged[kPanelWidth];
    int32_t* const out = product.columns == kPanelWidth ? c : ragged;
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], d32, out + v * kLanes);
    if (out != c) std::copy_n(ragged, product.columns, c);
  }
}

void Multiply(const IntegerProduct& product) {
  static constexpr std::array kTiles = {MultiplyTile<1>, MultiplyTile<2>, MultiplyTile<3>,
                                        MultiplyTile<4>, MultiplyTile<5>, MultiplyTile<6>};
  for (int64_t row = 0; row < product.rows; row += kTiles.size()) {
    kTiles[std::min(product.rows - row, std::ssize(kTiles)) - 1](product, row);
  }
}

}  // namespace

const Int8Routines* Int8RoutinesOfTarget() {
  static constexpr Int8Routines kRoutines = {RangeWithZero, Quantize, QuantizeToBytes, Dequantize,
                                             kPanelWidth,   Widen,    Multiply};
  return &kRoutines;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(Int8RoutinesOfTarget);

const Int8Routines& ChooseInt8Routines() { return *HWY_DYNAMIC_DISPATCH(Int8RoutinesOfTarget)(); }

}  // namespace tenon::cpu
#endif
