// Elementary functions of Highway vectors of floats, for one target at a time.
//
// Each is within a few units in the last place, gives NaN for NaN and its limit for an infinity.
// The polynomials are minimax fits, made by Lawson's reweighted least squares.
//
// Qualify the calls, as in math::Exp(d, x): Highway has functions of the same names.

#if defined(TENON_CPU_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_CPU_VECTOR_MATH_INL_H_
#undef TENON_CPU_VECTOR_MATH_INL_H_
#else
#define TENON_CPU_VECTOR_MATH_INL_H_
#endif

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE::math {

namespace hn = hwy::HWY_NAMESPACE;

namespace internal {

// Coefficients come lowest power first.
template <class D, class V, typename... Rest>
HWY_INLINE V Polynomial(D d, [[maybe_unused]] V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return hn::Set(d, first);
  } else {
    return hn::MulAdd(Polynomial(d, x, rest...), x, hn::Set(d, first));
  }
}

// Adding this to a small float rounds it to an integer n, and leaves in the low bits n + 127,
// which is the exponent field of 2^n.
inline constexpr float kRounder = 0x1.8p23F + 127;

// Below this, e^x is near the denormals, which are slow and which PowerOfTwo cannot make.
inline constexpr float kUnderflow = -87.3F;

template <class D, class V>
HWY_INLINE V PowerOfTwo(D d, V rounded) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)));
}

// Writes e^x as 2^n (1 + q). Returns q, and sets `rounded` to n + kRounder.
template <class D, class V>
HWY_INLINE V SplitExp(D d, V x, V& rounded) {
  rounded = hn::MulAdd(x, hn::Set(d, 1.44269504F), hn::Set(d, kRounder));
  const V n = hn::Sub(rounded, hn::Set(d, kRounder));
  // ln 2 in two parts, of which the first is short enough for its product to be exact.
  V r = hn::NegMulAdd(n, hn::Set(d, 0.693145751953125F), x);
  r = hn::NegMulAdd(n, hn::Set(d, 1.42860682e-6F), r);
  const V curve =
      Polynomial(d, r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836654101F, 0.0013882526F);
  return hn::MulAdd(hn::Mul(r, r), curve, r);
}

// e^x for kUnderflow <= x <= 88, and rubbish elsewhere.
template <class D, class V>
HWY_INLINE V ExpInRange(D d, V x) {
  V rounded;
  const V q = SplitExp(d, x, rounded);
  const V scale = PowerOfTwo(d, rounded);
  return hn::MulAdd(scale, q, scale);
}

// Both forms of GELU are max(x, 0) less a bump, which nothing cancels in. From `reach` on, the
// bump is too small to matter, and may be rubbish.
template <class D, class V>
HWY_INLINE V ReluLessBump(D d, V x, V bump, float reach) {
  const V near_bump = hn::IfThenZeroElse(hn::Gt(hn::Abs(x), hn::Set(d, reach)), bump);
  return hn::Sub(hn::ZeroIfNegative(x), near_bump);
}

}  // namespace internal

// e^x for x <= 0, cheaper than Exp. Gives zero in place of a denormal.
template <class D, class V>
HWY_INLINE V ExpOfNonPositive(D d, V x) {
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, internal::kUnderflow)),
                            internal::ExpInRange(d, x));
}

// e^x - 1 for x <= 0, accurate near zero too.
template <class D, class V>
HWY_INLINE V Expm1OfNonPositive(D d, V x) {
  V rounded;
  const V q = internal::SplitExp(d, x, rounded);
  const V scale = internal::PowerOfTwo(d, rounded);
  const V minus_one = hn::Set(d, -1.0F);
  return hn::IfThenElse(hn::Lt(x, hn::Set(d, internal::kUnderflow)), minus_one,
                        hn::MulAdd(scale, q, hn::Add(scale, minus_one)));
}

template <class D, class V>
HWY_INLINE V Exp(D d, V x) {
  V rounded;
  const V q = internal::SplitExp(d, x, rounded);
  // 2^n need not be a normal float at the ends of the range, so it goes on in two factors.
  const V shift = hn::CopySign(hn::Set(d, 32.0F), x);
  const V scale = internal::PowerOfTwo(d, hn::Sub(rounded, shift));
  const V rest = internal::PowerOfTwo(d, hn::Add(shift, hn::Set(d, internal::kRounder)));
  const V y = hn::Mul(hn::MulAdd(scale, q, scale), rest);
  return hn::IfThenElse(hn::Gt(x, hn::Set(d, 89.0F)), hn::Inf(d),
                        hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -104.0F)), y));
}

template <class D, class V>
HWY_INLINE V Sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V e = ExpOfNonPositive(d, hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfNegativeThenElse(x, e, one), hn::Add(one, e));
}

template <class D, class V>
HWY_INLINE V Tanh(D d, V x) {
  const V e = Expm1OfNonPositive(d, hn::Mul(hn::Abs(x), hn::Set(d, -2.0F)));
  return hn::CopySign(hn::Div(e, hn::Add(e, hn::Set(d, 2.0F))), x);
}

template <class D, class V>
HWY_INLINE V Erf(D d, V x) {
  // ln(1 - erf a) / a on [0, 4]. It keeps falling beyond, where erf rounds to 1.
  const V a = hn::Abs(x);
  const V slope =
      internal::Polynomial(d, a, -1.12837923F, -0.636616409F, -0.10281489F, 0.0193230454F,
                           -0.000207517369F, -0.00125048903F, 0.000380569167F, -4.06506479e-05F);
  return hn::CopySign(Expm1OfNonPositive(d, hn::Mul(a, slope)), x);
}

// x P(X <= x) for a standard normal X. For x < -1 the error is absolute: under 1e-7.
template <class D, class V>
HWY_INLINE V Gelu(D d, V x) {
  // ln P(X > a) on [0, 6].
  const V a = hn::Abs(x);
  const V log_tail = internal::Polynomial(d, a, -0.693147123F, -0.797889411F, -0.318261355F,
                                          -0.036513593F, 0.00509433774F, -0.000256602856F,
                                          -5.93434925e-05F, 1.2334739e-05F, -7.16727186e-07F);
  return internal::ReluLessBump(d, x, hn::Mul(a, internal::ExpInRange(d, log_tail)), 6);
}

// x (1 + tanh u) / 2 = x / (1 + e^-2u), where u = sqrt(2 / pi) (x + 0.044715 x^3). Its error is
// as Gelu's.
template <class D, class V>
HWY_INLINE V GeluTanh(D d, V x) {
  constexpr float kSlope = -1.59576912F;
  const V a = hn::Abs(x);
  const V slope = internal::Polynomial(d, hn::Mul(a, a), kSlope, kSlope * 0.044715F);
  const V e = internal::ExpInRange(d, hn::Mul(a, slope));
  return internal::ReluLessBump(d, x, hn::Div(hn::Mul(a, e), hn::Add(e, hn::Set(d, 1.0F))), 9);
}

}  // namespace tenon::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
