#include "core/providers/cpu/rotate.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/rotate.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "core/providers/cpu/vector_loop-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;

HWY_INLINE void RotateHalves(const Rotation& rotation, const float* cos, const float* sin,
                             float* head) {
  const int64_t pairs = rotation.pairs;
  const int64_t second = rotation.full_tables ? pairs : 0;  // Where the second half's entries are.
  ForEachVector(d, pairs, [=](int64_t i, auto part) HWY_ATTR {
    const V a = part.Load(d, head + i);
    const V b = part.Load(d, head + pairs + i);
    const V a_cos = hn::Mul(a, part.Load(d, cos + i));
    const V b_cos = hn::Mul(b, part.Load(d, cos + second + i));
    part.Store(hn::NegMulAdd(b, part.Load(d, sin + i), a_cos), d, head + i);
    part.Store(hn::MulAdd(a, part.Load(d, sin + second + i), b_cos), d, head + pairs + i);
  });
}

HWY_INLINE WholeVector HalfOf(WholeVector part) { return part; }
HWY_INLINE FirstLanes HalfOf(FirstLanes part) { return {part.lanes / 2}; }

// Fills `part` of a vector with each entry twice.
template <class Part>
HWY_INLINE V LoadDoubled(const float* entries, Part part) {
  const V once = hn::ZeroExtendVector(d, HalfOf(part).Load(hn::Half<D>(), entries));
  return hn::InterleaveWholeLower(d, once, once);
}

HWY_INLINE void RotateNeighbours(const Rotation& rotation, const float* cos, const float* sin,
                                 float* head) {
  const bool full = rotation.full_tables;
  ForEachVector(d, 2 * rotation.pairs, [=](int64_t i, auto part) HWY_ATTR {
    const auto entries = [=](const float* table) HWY_ATTR {
      return full ? part.Load(d, table + i) : LoadDoubled(table + i / 2, part);
    };
    const V x = part.Load(d, head + i);
    const V swapped = hn::Reverse2(d, x);
    const V turned = hn::OddEven(swapped, hn::Neg(swapped));
    part.Store(hn::MulAdd(turned, entries(sin), hn::Mul(x, entries(cos))), d, head + i);
  });
}

HWY_FLATTEN void Rotate(const Rotation& rotation, const float* cos, const float* sin, float* head) {
  if (rotation.interleaved) {
    RotateNeighbours(rotation, cos, sin, head);
  } else {
    RotateHalves(rotation, cos, sin, head);
  }
}

RotateFunction RotateOfTarget() { return Rotate; }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(RotateOfTarget);

RotateFunction ChooseRotate() { return HWY_DYNAMIC_DISPATCH(RotateOfTarget)(); }

}  // namespace tenon::cpu
#endif
