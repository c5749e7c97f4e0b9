#include "core/providers/cpu/gate_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/gate_loops.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "core/providers/cpu/vector_loop-inl.h"
#include "core/providers/cpu/vector_math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;

template <GateFunction kFunction>
HWY_INLINE V Gate(V x, V other) {
  using enum GateFunction;
  if constexpr (kFunction == kBiasGelu) return math::Gelu(d, hn::Add(x, other));
  if constexpr (kFunction == kBiasGeluTanh) return math::GeluTanh(d, hn::Add(x, other));
  if constexpr (kFunction == kQuickGelu) return hn::Mul(x, math::Sigmoid(d, hn::Mul(x, other)));
  return hn::Mul(hn::Mul(x, math::Sigmoid(d, x)), other);
}

template <GateFunction kFunction>
HWY_FLATTEN TENON_INTERLEAVE void GateAll(const Run& run) {
  HWY_ALIGN float copies[2][hn::MaxLanes(d)];
  const int64_t x_step = run.operands[0].step;
  const int64_t other_step = run.operands[1].step;
  const float* x = Spread(d, static_cast<const float*>(run.operands[0].data), x_step, copies[0]);
  const float* other =
      Spread(d, static_cast<const float*>(run.operands[1].data), other_step, copies[1]);
  auto* y = static_cast<float*>(run.results);
  ForEachVectorInterleaved(
      d, run.count,
      [=](int64_t i, auto part) HWY_ATTR {
        return Gate<kFunction>(part.Load(d, x + i * x_step), part.Load(d, other + i * other_step));
      },
      [=](int64_t i, auto part, V result) HWY_ATTR { part.Store(result, d, y + i); });
}

Loop GateLoop(GateFunction function) {
  using enum GateFunction;
  switch (function) {
    case kBiasGelu:
      return GateAll<kBiasGelu>;
    case kBiasGeluTanh:
      return GateAll<kBiasGeluTanh>;
    case kQuickGelu:
      return GateAll<kQuickGelu>;
    case kGatedSilu:
      return GateAll<kGatedSilu>;
  }
  __builtin_unreachable();
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(GateLoop);

Formula VectorFormula(GateFunction function) {
  return {.loop = HWY_DYNAMIC_DISPATCH(GateLoop)(function),
          .operands = {DataType::kFloat32, DataType::kFloat32},
          .result = DataType::kFloat32,
          .vectorized = true};
}

}  // namespace tenon::cpu
#endif
