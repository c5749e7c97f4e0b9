#include "core/providers/cpu/elementwise_loops.h"

#include <concepts>
#include <tuple>
#include <utility>

#include "core/providers/cpu/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/elementwise_loops.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "core/providers/cpu/vector_loop-inl.h"
#include "core/providers/cpu/vector_math-inl.h"
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
using Mask = hn::Mask<D>;
constexpr D d;

// Narrow floats come and go as vectors of float, and bools as masks.
template <typename T, class Part>
HWY_INLINE auto LoadAs(const Stored<T>* from, Part part) {
  const auto stored = part.Load(hn::Rebind<Stored<T>, D>(), from);
  if constexpr (std::same_as<T, bool>) {
    const hn::RebindToSigned<D> di;
    return hn::RebindMask(d, hn::Gt(hn::PromoteTo(di, stored), hn::Zero(di)));
  } else if constexpr (std::same_as<T, Float16>) {
    // Where Highway emulates this conversion, it reads infinity and NaN as numbers from 2^16 up.
    const V x = hn::PromoteTo(d, stored);
    return hn::Or(x, hn::IfThenElseZero(hn::Ge(hn::Abs(x), hn::Set(d, 0x1p16F)), hn::Inf(d)));
  } else if constexpr (std::same_as<T, BFloat16>) {
    return hn::PromoteTo(d, stored);
  } else {
    return stored;
  }
}

template <typename T, class Result, class Part>
HWY_INLINE void StoreAs(Result result, Stored<T>* to, Part part) {
  const hn::Rebind<Stored<T>, D> ds;
  if constexpr (std::same_as<T, bool>) {
    const hn::RebindToSigned<D> di;
    part.Store(hn::DemoteTo(ds, hn::IfThenElseZero(hn::RebindMask(di, result), hn::Set(di, 1))), ds,
               to);
  } else if constexpr (NarrowFloat<T>) {
    part.Store(hn::DemoteTo(ds, result), ds, to);
  } else {
    part.Store(result, ds, to);
  }
}

template <class Function, typename Out, typename... In, size_t... k>
HWY_INLINE void MapOperands(const Run& run, std::index_sequence<k...> /*positions*/) {
  HWY_ALIGN std::byte copies[sizeof...(In)][HWY_MAX_BYTES];
  const int64_t steps[] = {run.operands[k].step...};
  const std::tuple starts = {
      Spread(d, static_cast<const Stored<In>*>(run.operands[k].data), steps[k], copies[k])...};
  auto* results = static_cast<Stored<Out>*>(run.results);
  ForEachVector(d, run.count, [&](int64_t i, auto part) HWY_ATTR {
    const auto result = Function()(LoadAs<In>(std::get<k>(starts) + i * steps[k], part)...);
    StoreAs<Out>(result, results + i, part);
  });
}

template <class Function, typename Out, typename... In>
HWY_FLATTEN void Map(const Run& run) {
  MapOperands<Function, Out, In...>(run, std::index_sequence_for<In...>());
}

template <class Register>
using ElementOf = std::conditional_t<std::same_as<Register, Mask>, bool, float>;

template <class Function, class Result, class... Arguments>
Formula OfSignature(Result (Function::* /*call*/)(Arguments...) const) {
  return {.loop = Map<Function, ElementOf<Result>, ElementOf<Arguments>...>,
          .operands = {kDataTypeOf<ElementOf<Arguments>>...},
          .result = kDataTypeOf<ElementOf<Result>>,
          .vectorized = true};
}

// The formula of a lambda that takes and gives vectors or masks.
template <class Function>
Formula Of(Function /*function*/) {
  return OfSignature(&Function::operator());
}

template <class Function>
HWY_FLATTEN TENON_INTERLEAVE void MapInterleaved(const Run& run) {
  HWY_ALIGN float copies[hn::MaxLanes(d)];
  const int64_t step = run.operands[0].step;
  const float* x = Spread(d, static_cast<const float*>(run.operands[0].data), step, copies);
  auto* y = static_cast<float*>(run.results);
  ForEachVectorInterleaved(
      d, run.count,
      [=](int64_t i, auto part) HWY_ATTR { return Function()(part.Load(d, x + i * step)); },
      [=](int64_t i, auto part, V result) HWY_ATTR { part.Store(result, d, y + i); });
}

// As Of, for a long function of one vector that models spend time in.
template <class Function>
Formula Interleaved(Function /*function*/) {
  return {MapInterleaved<Function>, {DataType::kFloat32}, DataType::kFloat32, /*vectorized=*/true};
}

HWY_INLINE V One() { return hn::Set(d, 1.0F); }
HWY_INLINE Mask IsBelowZero(V x) { return hn::Lt(x, hn::Zero(d)); }
HWY_INLINE V Leak(V x, V slope) { return hn::IfThenElse(IsBelowZero(x), hn::Mul(x, slope), x); }

// Leaves NaN in x as it is.
HWY_INLINE V Clip(V x, V low, V high) {
  x = hn::IfThenElse(hn::Lt(x, low), low, x);
  return hn::IfThenElse(hn::Gt(x, high), high, x);
}

HWY_INLINE V HardSigmoid(V x, V alpha, V beta) {
  return Clip(hn::MulAdd(x, alpha, beta), hn::Zero(d), One());
}

HWY_INLINE V Sign(V x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), hn::Zero(d)), hn::CopySign(One(), x), x);
}

// Highway's logarithm covers the finite, positive numbers.
HWY_INLINE V Log(V x) {
  V y = hn::IfThenElse(hn::IsFinite(x), hn::Log(d, x), x);
  y = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(hn::Inf(d)), y);
  return hn::IfThenElse(IsBelowZero(x), hn::NaN(d), y);
}

HWY_INLINE V Softplus(V x) {
  const V excess = hn::Log1p(d, math::ExpOfNonPositive(d, hn::Neg(hn::Abs(x))));
  return hn::Add(hn::IfThenZeroElse(IsBelowZero(x), x), excess);
}

void PowLoop(const Run& run) {
  const auto [exponents, exponent_step] = run.operands[1];
  const auto* exponent = static_cast<const float*>(exponents);
  if (exponent_step == 0 && *exponent == 2) {
    Of([](V x) HWY_ATTR { return hn::Mul(x, x); }).loop(run);
  } else if (exponent_step == 0 && *exponent == 3) {
    Of([](V x) HWY_ATTR { return hn::Mul(hn::Mul(x, x), x); }).loop(run);
  } else {
    const auto* base = static_cast<const float*>(run.operands[0].data);
    for (int64_t i = 0; i < run.count; ++i) {
      static_cast<float*>(run.results)[i] =
          Power(base[i * run.operands[0].step], exponent[i * exponent_step]);
    }
  }
}

Formula UnaryFormula(UnaryFunction function) {
  using enum UnaryFunction;
  switch (function) {
    case kAbs:
      return Of([](V x) HWY_ATTR { return hn::Abs(x); });
    case kNeg:
      return Of([](V x) HWY_ATTR { return hn::Neg(x); });
    case kSign:
      return Of([](V x) HWY_ATTR { return Sign(x); });
    case kRelu:
      return Of([](V x) HWY_ATTR { return hn::IfThenZeroElse(IsBelowZero(x), x); });
    case kLeakyRelu:
      return Of([](V x, V alpha) HWY_ATTR { return Leak(x, alpha); });
    case kSelu:
      return Of([](V x, V alpha, V beta) HWY_ATTR {
        const V curve = hn::Mul(alpha, math::Expm1OfNonPositive(d, x));
        return hn::Mul(beta, hn::IfThenElse(IsBelowZero(x), curve, x));
      });
    case kSigmoid:
      return Interleaved([](V x) HWY_ATTR { return math::Sigmoid(d, x); });
    case kHardSigmoid:
      return Of([](V x, V alpha, V beta) HWY_ATTR { return HardSigmoid(x, alpha, beta); });
    case kHardSwish:
      return Of([](V x, V alpha, V beta)
                    HWY_ATTR { return hn::Mul(x, HardSigmoid(x, alpha, beta)); });
    case kSoftplus:
      return Of([](V x) HWY_ATTR { return Softplus(x); });
    case kTanh:
      return Interleaved([](V x) HWY_ATTR { return math::Tanh(d, x); });
    case kGelu:
      return Interleaved([](V x) HWY_ATTR { return math::Gelu(d, x); });
    case kGeluTanh:
      return Interleaved([](V x) HWY_ATTR { return math::GeluTanh(d, x); });
    case kErf:
      return Interleaved([](V x) HWY_ATTR { return math::Erf(d, x); });
    case kExp:
      return Interleaved([](V x) HWY_ATTR { return math::Exp(d, x); });
    case kLog:
      return Of([](V x) HWY_ATTR { return Log(x); });
    case kSqrt:
      return Of([](V x) HWY_ATTR { return hn::Sqrt(x); });
    case kReciprocal:
      return Of([](V x) HWY_ATTR { return hn::Div(One(), x); });
    case kFloor:
      return Of([](V x) HWY_ATTR { return hn::Floor(x); });
    case kCeil:
      return Of([](V x) HWY_ATTR { return hn::Ceil(x); });
    case kRound:
      return Of([](V x) HWY_ATTR { return hn::Round(x); });
    case kIsNaN:
      return Of([](V x) HWY_ATTR { return hn::IsNaN(x); });
    default:
      return {};
  }
}

Formula BinaryFormula(BinaryFunction function) {
  using enum BinaryFunction;
  switch (function) {
    case kAdd:
      return Of([](V a, V b) HWY_ATTR { return hn::Add(a, b); });
    case kSub:
      return Of([](V a, V b) HWY_ATTR { return hn::Sub(a, b); });
    case kMul:
      return Of([](V a, V b) HWY_ATTR { return hn::Mul(a, b); });
    case kDiv:
      return Of([](V a, V b) HWY_ATTR { return hn::Div(a, b); });
    case kPow:
      return {PowLoop, {DataType::kFloat32, DataType::kFloat32}, DataType::kFloat32};
    case kPRelu:
      return UnaryFormula(UnaryFunction::kLeakyRelu);
    case kMax:
      return Of([](V a, V b) HWY_ATTR { return MaxOrNaN(a, b); });
    case kMin:
      return Of([](V a, V b) HWY_ATTR { return MinOrNaN(a, b); });
    case kMean:
      return Of([](V a, V b, V count) HWY_ATTR { return hn::Div(hn::Add(a, b), count); });
    case kEqual:
      return Of([](V a, V b) HWY_ATTR { return hn::Eq(a, b); });
    case kGreater:
      return Of([](V a, V b) HWY_ATTR { return hn::Gt(a, b); });
    case kGreaterOrEqual:
      return Of([](V a, V b) HWY_ATTR { return hn::Ge(a, b); });
    case kLess:
      return Of([](V a, V b) HWY_ATTR { return hn::Lt(a, b); });
    case kLessOrEqual:
      return Of([](V a, V b) HWY_ATTR { return hn::Le(a, b); });
    default:
      return {};
  }
}

Formula TernaryFormula(TernaryFunction function) {
  switch (function) {
    case TernaryFunction::kClip:
      return Of([](V x, V low, V high) HWY_ATTR { return Clip(x, low, high); });
    case TernaryFunction::kWhere:
      return Of([](Mask condition, V a, V b) HWY_ATTR { return hn::IfThenElse(condition, a, b); });
    case TernaryFunction::kMulAdd:
      return Of([](V x, V scale, V shift) HWY_ATTR { return hn::MulAdd(x, scale, shift); });
  }
  return {};
}

Loop Conversion(DataType from, DataType to) {
  using enum DataType;
  const auto same = [](V x) HWY_ATTR { return x; };
  using Same = decltype(same);
  if (from == kFloat16 && to == kFloat32) return Map<Same, float, Float16>;
  if (from == kBFloat16 && to == kFloat32) return Map<Same, float, BFloat16>;
  if (from == kFloat32 && to == kFloat16) return Map<Same, Float16, float>;
  if (from == kFloat32 && to == kBFloat16) return Map<Same, BFloat16, float>;
  return nullptr;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(UnaryFormula);
HWY_EXPORT(BinaryFormula);
HWY_EXPORT(TernaryFormula);
HWY_EXPORT(Conversion);

Formula VectorFormula(UnaryFunction function) {
  return HWY_DYNAMIC_DISPATCH(UnaryFormula)(function);
}
Formula VectorFormula(BinaryFunction function) {
  return HWY_DYNAMIC_DISPATCH(BinaryFormula)(function);
}
Formula VectorFormula(TernaryFunction function) {
  return HWY_DYNAMIC_DISPATCH(TernaryFormula)(function);
}
Loop VectorConversion(DataType from, DataType to) {
  return HWY_DYNAMIC_DISPATCH(Conversion)(from, to);
}

}  // namespace tenon::cpu
#endif
