#include "core/providers/cpu/quantized_simd.h"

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
constexpr hn::Rebind<uint8_t, decltype(df)> d8;
using Floats = hn::Vec<decltype(df)>;
using Bytes = hn::Vec<decltype(d8)>;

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

HWY_INLINE Bytes ToBytes(Floats values, ByteScaling scaling) {
  const Floats rounded =
      QuantizeVector(values, hn::Set(df, scaling.scale), hn::Set(df, scaling.zero), {0, 255});
  return hn::Xor(hn::DemoteTo(d8, hn::ConvertInRangeTo(d32, rounded)), hn::Set(d8, scaling.flip));
}

HWY_INLINE Floats FromBytes(Bytes bytes, ByteScaling scaling) {
  const auto whole = hn::PromoteTo(d32, hn::Xor(bytes, hn::Set(d8, scaling.flip)));
  return hn::Mul(hn::Sub(hn::ConvertTo(df, whole), hn::Set(df, scaling.zero)),
                 hn::Set(df, scaling.scale));
}

void QuantizeToBytes(const float* values, int64_t count, ByteScaling scaling, uint8_t* out) {
  ForEachVector(df, count, [=](int64_t i, auto part) HWY_ATTR {
    part.Store(ToBytes(part.Load(df, values + i), scaling), d8, out + i);
  });
}

void DequantizeBytes(const uint8_t* bytes, int64_t count, ByteScaling scaling, float* out) {
  ForEachVector(df, count, [=](int64_t i, auto part) HWY_ATTR {
    part.Store(FromBytes(part.Load(d8, bytes + i), scaling), df, out + i);
  });
}

void AddBytes(ByteTerm a, ByteTerm b, int64_t count, ByteScaling scaling, uint8_t* out) {
  ForEachVector(df, count, [=](int64_t i, auto part) HWY_ATTR {
    const auto load = [&](const ByteTerm& term) HWY_ATTR {
      return FromBytes(term.stride == 0 ? hn::Set(d8, *term.bytes) : part.Load(d8, term.bytes + i),
                       term.scaling);
    };
    part.Store(ToBytes(hn::Add(load(a), load(b)), scaling), d8, out + i);
  });
}

}  // namespace

const Int8Routines* Int8RoutinesOfTarget() {
  static constexpr Int8Routines kRoutines = {RangeWithZero,   Quantize,        Dequantize,
                                             QuantizeToBytes, DequantizeBytes, AddBytes};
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
