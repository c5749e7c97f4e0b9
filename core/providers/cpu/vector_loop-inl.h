// Loops over an array a vector at a time, whose bodies are written once for whole vectors and the
// tail. Lanes are numbered from the array's start, so no result depends on an address.

#if defined(TENON_CPU_VECTOR_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_CPU_VECTOR_LOOP_INL_H_
#undef TENON_CPU_VECTOR_LOOP_INL_H_
#else
#define TENON_CPU_VECTOR_LOOP_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "hwy/highway.h"

// For a function that calls ForEachVectorInterleaved. On x86, GCC otherwise keeps the order of the
// source, one chain after another.
#if HWY_COMPILER_GCC_ACTUAL
#define TENON_INTERLEAVE __attribute__((optimize("schedule-insns", "sched-pressure")))
#else
#define TENON_INTERLEAVE
#endif

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A body loads and stores through its `part`, which is one of these two.
struct WholeVector {
  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadU(d, from);
  }
  template <class D>
  HWY_INLINE void Store(hn::Vec<D> v, D d, hn::TFromD<D>* to) const {
    hn::StoreU(v, d, to);
  }
  template <class D>
  HWY_INLINE hn::Vec<D> ZeroUnused(D /*d*/, hn::Vec<D> v) const {
    return v;
  }
};

// Out of line, since without AVX-512 each of these is a page of branches.
struct FirstLanes {
  template <class D>
  HWY_NOINLINE hn::Vec<D> Load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadN(d, from, lanes);
  }
  template <class D>
  HWY_NOINLINE void Store(hn::Vec<D> v, D d, hn::TFromD<D>* to) const {
    hn::StoreN(v, d, to, lanes);
  }
  template <class D>
  HWY_INLINE hn::Vec<D> ZeroUnused(D d, hn::Vec<D> v) const {
    return hn::IfThenElseZero(hn::FirstN(d, lanes), v);
  }

  size_t lanes;
};

// Calls `body(i, part)` for the vector that starts at each index i.
template <class D, class Body>
HWY_INLINE void ForEachVector(D d, int64_t count, const Body& body) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) body(i, WholeVector());
  if (i < count) body(i, FirstLanes{static_cast<size_t>(count - i)});
}

// Calls `finish(i, part, compute(i, part))` likewise, but computes four vectors before it finishes
// one. A processor cannot look far enough ahead to overlap chains as long as Exp's by itself.
template <class D, class Compute, class Finish>
HWY_INLINE void ForEachVectorInterleaved(D d, int64_t count, const Compute& compute,
                                         const Finish& finish) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    const auto a = compute(i, WholeVector());
    const auto b = compute(i + lanes, WholeVector());
    const auto c = compute(i + 2 * lanes, WholeVector());
    const auto e = compute(i + 3 * lanes, WholeVector());
    finish(i, WholeVector(), a);
    finish(i + lanes, WholeVector(), b);
    finish(i + 2 * lanes, WholeVector(), c);
    finish(i + 3 * lanes, WholeVector(), e);
  }
  ForEachVector(d, count - i,
                [&](int64_t k, auto part) HWY_ATTR { finish(i + k, part, compute(i + k, part)); });
}

// Combines the vectors `term(i, part)` lane by lane, in four chains that hide the latency.
template <class D, class V, class Combine, class Term>
HWY_INLINE V FoldVectors(D d, int64_t count, V identity, const Combine& combine, const Term& term) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  V a = identity;
  V b = identity;
  V c = identity;
  V e = identity;
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    a = combine(a, term(i, WholeVector()));
    b = combine(b, term(i + lanes, WholeVector()));
    c = combine(c, term(i + 2 * lanes, WholeVector()));
    e = combine(e, term(i + 3 * lanes, WholeVector()));
  }
  for (; i + lanes <= count; i += lanes) a = combine(a, term(i, WholeVector()));
  if (i < count) {
    const FirstLanes tail = {static_cast<size_t>(count - i)};
    b = combine(b, hn::IfThenElse(hn::FirstN(d, tail.lanes), term(i, tail), identity));
  }
  return combine(combine(a, b), combine(c, e));
}

// The sum of all the lanes of all the vectors `term(i, part)`.
template <class D, class Term>
HWY_INLINE hn::TFromD<D> SumVectors(D d, int64_t count, const Term& term) {
  const auto add = [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); };
  return hn::ReduceSum(d, FoldVectors(d, count, hn::Zero(d), add, term));
}

// Lets one loop, with no branch, read a vector at `start + i * step` for a step of 0 as well as 1.
// Returns `start`: `data`, or else `copies` filled with the element that repeats.
template <class D, typename T>
HWY_INLINE const T* Spread(D d, const T* data, int64_t step, void* copies) {
  if (step != 0) return data;
  std::fill_n(static_cast<T*>(copies), hn::Lanes(d), T{*data});
  return static_cast<const T*>(copies);
}

// Keeps NaN, which Max may not.
template <class V>
HWY_INLINE V Rectify(V x) {
  return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(hn::DFromV<V>())), x);
}

template <class V>
HWY_INLINE V MaxOrNaN(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
template <class V>
HWY_INLINE V MinOrNaN(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
