#include "core/providers/cpu/normalization_loops.h"

#include <algorithm>
#include <cmath>
#include <concepts>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/normalization_loops.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "core/providers/cpu/vector_loop-inl.h"
#include "core/providers/cpu/vector_math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// For what is rare enough to be left to the C library.
template <class D, class V, class Function>
HWY_NOINLINE V LaneByLane(D d, V v, Function function) {
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())];
  hn::Store(v, d, lanes);
  for (size_t i = 0; i < hn::Lanes(d); ++i) lanes[i] = function(lanes[i]);
  return hn::Load(d, lanes);
}

template <class D, class V>
HWY_INLINE V ExpOfNonPositive(D d, V x) {
  if constexpr (std::same_as<hn::TFromD<D>, float>) {
    return math::ExpOfNonPositive(d, x);
  } else {
    return LaneByLane(d, x, [](double lane) { return std::exp(lane); });
  }
}

// The maximum may pass over a NaN; the sum will not.
template <typename T>
HWY_INLINE void SoftmaxOfLine(const T* x, T* y, int64_t count, bool log) {
  const hn::ScalableTag<T> d;
  const auto greater = [](auto a, auto b) HWY_ATTR { return hn::Max(a, b); };
  const auto load = [=](int64_t i, auto part) HWY_ATTR { return part.Load(d, x + i); };
  const auto peak = hn::MaxOfLanes(d, FoldVectors(d, count, hn::Neg(hn::Inf(d)), greater, load));
  const auto shifted = [=](int64_t i, auto part) HWY_ATTR { return hn::Sub(load(i, part), peak); };
  auto sums = hn::Zero(d);
  ForEachVectorInterleaved(
      d, count,
      [&](int64_t i, auto part) HWY_ATTR { return ExpOfNonPositive(d, shifted(i, part)); },
      [&](int64_t i, auto part, auto power) HWY_ATTR {
        part.Store(log ? shifted(i, part) : power, d, y + i);
        sums = hn::Add(sums, part.ZeroUnused(d, power));
      });
  const T sum = hn::ReduceSum(d, sums);
  const auto scale = hn::Set(d, log ? 1 : 1 / sum);
  const auto shift = hn::Set(d, log ? -std::log(sum) : 0);
  ForEachVector(d, count, [=](int64_t i, auto part) HWY_ATTR {
    part.Store(hn::MulAdd(part.Load(d, y + i), scale, shift), d, y + i);
  });
}

template <typename T>
HWY_FLATTEN TENON_INTERLEAVE void Softmax(const Panel& panel, bool log) {
  const hn::ScalableTag<T> d;
  const auto* x = static_cast<const T*>(panel.in);
  auto* y = static_cast<T*>(panel.out);
  const int64_t rows = panel.rows;
  const int64_t x_stride = panel.in_stride;
  const int64_t y_stride = panel.out_stride;
  if (x_stride == 1) return SoftmaxOfLine(x, y, rows, log);

  // Here each lane has a line of its own.
  ForEachVector(d, panel.columns, [=](int64_t i, auto part) HWY_ATTR {
    auto peak = hn::Neg(hn::Inf(d));
    for (int64_t r = 0; r < rows; ++r) peak = hn::Max(peak, part.Load(d, x + r * x_stride + i));
    auto sum = hn::Zero(d);
    for (int64_t r = 0; r < rows; ++r) {
      const auto shifted = hn::Sub(part.Load(d, x + r * x_stride + i), peak);
      const auto power = ExpOfNonPositive(d, shifted);
      part.Store(log ? shifted : power, d, y + r * y_stride + i);
      sum = hn::Add(sum, power);
    }
    const auto one = hn::Set(d, 1);
    const auto scale = log ? one : hn::Div(one, sum);
    const auto shift = log ? LaneByLane(d, sum, [](T s) { return -std::log(s); }) : hn::Zero(d);
    for (int64_t r = 0; r < rows; ++r) {
      T* at = y + r * y_stride + i;
      part.Store(hn::MulAdd(part.Load(d, at), scale, shift), d, at);
    }
  });
}

template <typename T>
HWY_FLATTEN void Lrn(const Panel& panel, const LrnWindow& window) {
  const hn::ScalableTag<T> d;
  const auto* x = static_cast<const T*>(panel.in);
  const int64_t stride = panel.in_stride;
  const auto scale = hn::Set(d, static_cast<T>(window.scale));
  const auto bias = hn::Set(d, window.bias);
  const T beta = window.beta;
  for (int64_t row = 0; row < panel.rows; ++row) {
    const int64_t first = std::max<int64_t>(row - window.before, 0);
    const int64_t last = std::min(row + window.after, panel.rows - 1);
    T* y = static_cast<T*>(panel.out) + row * panel.out_stride;
    ForEachVector(d, panel.columns, [=](int64_t i, auto part) HWY_ATTR {
      auto squares = hn::Zero(d);
      for (int64_t r = first; r <= last; ++r) {
        const auto neighbour = part.Load(d, x + r * stride + i);
        squares = hn::MulAdd(neighbour, neighbour, squares);
      }
      const auto base = hn::MulAdd(squares, scale, bias);
      // Nearly every model keeps the exponent of AlexNet, which two roots give.
      const auto root = hn::Sqrt(base);
      const auto divisor = beta == T{0.75}
                               ? hn::Mul(root, hn::Sqrt(root))
                               : LaneByLane(d, base, [=](T b) { return std::pow(b, beta); });
      part.Store(hn::Div(part.Load(d, x + row * stride + i), divisor), d, y + i);
    });
  }
}

// The variance takes a pass of its own, since E[x^2] - E[x]^2 cancels when the mean is large.
template <typename T, bool kCentres>
HWY_FLATTEN RowStatistics Standardize(const Run& run, float epsilon) {
  const hn::ScalableTag<T> d;
  const auto* x = static_cast<const T*>(run.operands[0].data);
  auto* y = static_cast<T*>(run.results);
  const int64_t count = run.count;
  const auto load = [=](int64_t i, auto part) HWY_ATTR { return part.Load(d, x + i); };
  const T mean = kCentres ? SumVectors(d, count, load) / static_cast<T>(count) : 0;
  const auto centred = [=](int64_t i, auto part)
                           HWY_ATTR { return hn::Sub(load(i, part), hn::Set(d, mean)); };
  const T squares = SumVectors(d, count, [=](int64_t i, auto part) HWY_ATTR {
    const auto deviation = centred(i, part);
    return hn::Mul(deviation, deviation);
  });
  const T inverse_deviation = 1 / std::sqrt(squares / static_cast<T>(count) + epsilon);

  HWY_ALIGN T copies[2][hn::MaxLanes(d)];
  const int64_t scale_step = run.operands[1].step;
  const int64_t bias_step = run.operands[2].step;
  const T* scale = Spread(d, static_cast<const T*>(run.operands[1].data), scale_step, copies[0]);
  const T* bias = Spread(d, static_cast<const T*>(run.operands[2].data), bias_step, copies[1]);
  ForEachVector(d, count, [=](int64_t i, auto part) HWY_ATTR {
    const auto standard = hn::Mul(centred(i, part), hn::Set(d, inverse_deviation));
    part.Store(hn::MulAdd(standard, part.Load(d, scale + i * scale_step),
                          part.Load(d, bias + i * bias_step)),
               d, y + i);
  });
  return {mean, inverse_deviation};
}

template <typename T>
NormalizationLoops LoopsOf() {
  return {Softmax<T>, Lrn<T>, Standardize<T, true>, Standardize<T, false>};
}

NormalizationLoops LoopsFor(DataType type) {
  return type == DataType::kFloat32 ? LoopsOf<float>() : LoopsOf<double>();
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(LoopsFor);

NormalizationLoops NormalizationLoopsFor(DataType type) {
  return HWY_DYNAMIC_DISPATCH(LoopsFor)(type);
}

}  // namespace tenon::cpu
#endif
