#include "core/providers/cpu/reduce_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/reduce_loops.cc"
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

struct Sum {
  static V Identity() { return hn::Zero(d); }
  static V Term(V x) { return x; }
  static V Combine(V a, V b) { return hn::Add(a, b); }
  static V OfLanes(V v) { return hn::SumOfLanes(d, v); }
};

struct SumOfMagnitudes : Sum {
  static V Term(V x) { return hn::Abs(x); }
};

struct SumOfSquares : Sum {
  static V Term(V x) { return hn::Mul(x, x); }
};

struct Maximum {
  static V Identity() { return hn::Neg(hn::Inf(d)); }
  static V Term(V x) { return x; }
  static V Combine(V a, V b) { return MaxOrNaN(a, b); }
  static V OfLanes(V v) {
    return hn::AllFalse(d, hn::IsNaN(v)) ? hn::MaxOfLanes(d, v) : hn::NaN(d);
  }
};

struct Minimum {
  static V Identity() { return hn::Inf(d); }
  static V Term(V x) { return x; }
  static V Combine(V a, V b) { return MinOrNaN(a, b); }
  static V OfLanes(V v) { return hn::Neg(Maximum::OfLanes(hn::Neg(v))); }
};

template <class Fold>
HWY_FLATTEN void Along(const void* elements, int64_t count, void* state) {
  const auto* x = static_cast<const float*>(elements);
  auto* total = static_cast<float*>(state);
  const V lanes = FoldVectors(
      d, count, Fold::Identity(), [](V a, V b) HWY_ATTR { return Fold::Combine(a, b); },
      [=](int64_t i, auto part) HWY_ATTR { return Fold::Term(part.Load(d, x + i)); });
  *total = hn::GetLane(Fold::Combine(hn::Set(d, *total), Fold::OfLanes(lanes)));
}

template <class Fold>
HWY_FLATTEN void Across(const void* elements, int64_t count, void* states) {
  const auto* x = static_cast<const float*>(elements);
  auto* totals = static_cast<float*>(states);
  ForEachVector(d, count, [=](int64_t i, auto part) HWY_ATTR {
    const V term = Fold::Term(part.Load(d, x + i));
    part.Store(Fold::Combine(part.Load(d, totals + i), term), d, totals + i);
  });
}

template <class Fold>
constexpr FoldLoops kLoops = {Along<Fold>, Across<Fold>};

FoldLoops FoldLoopsFor(Reduction reduction) {
  using enum Reduction;
  switch (reduction) {
    case kSum:
    case kMean:
    case kLogSum:
      return kLoops<Sum>;
    case kL1:
      return kLoops<SumOfMagnitudes>;
    case kL2:
    case kSumSquare:
      return kLoops<SumOfSquares>;
    case kMax:
      return kLoops<Maximum>;
    case kMin:
      return kLoops<Minimum>;
    default:
      return {};
  }
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(FoldLoopsFor);

FoldLoops VectorFoldLoops(Reduction reduction) {
  return HWY_DYNAMIC_DISPATCH(FoldLoopsFor)(reduction);
}

}  // namespace tenon::cpu
#endif
