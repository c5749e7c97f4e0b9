#include "core/providers/cpu/window_simd.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/window_simd.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using DI = hn::RebindToSigned<D>;
using V = hn::Vec<D>;
using VI = hn::Vec<DI>;

constexpr D d;
constexpr DI di;
constexpr int64_t kLanes = hn::MaxLanes(d);
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE VI Broadcast(int64_t value) { return hn::Set(di, static_cast<int32_t>(value)); }

HWY_INLINE hn::Mask<DI> Between(VI positions, int64_t begin, int64_t end) {
  return hn::AndNot(hn::Lt(positions, Broadcast(begin)), hn::Lt(positions, Broadcast(end)));
}

// What one tap reads for a vector of outputs, in any plane.
struct Tap {
  // Lanes that are not `inside` hold rubbish.
  HWY_INLINE V Load(const float* plane) const {
    if (step == 0) return hn::GatherIndex(d, plane, offsets);
    const V values = LoadRun(plane + first);
    return second == first ? values : hn::IfThenElse(in_first, values, LoadRun(plane + second));
  }

  HWY_INLINE V LoadRun(const float* from) const {
    if (step == 1) return hn::LoadU(d, from);
    return hn::ConcatEven(d, hn::LoadU(d, from + kLanes), hn::LoadU(d, from));
  }

  hn::Mask<D> inside;
  VI offsets;
  // Unless `step` is 0, lane i is at first + i * step or, after a change of row, second + i * step.
  hn::Mask<D> in_first;
  int64_t first;
  int64_t second;
  int64_t step;
  int64_t number;  // Within the window, row-major.
};

// The windows of consecutive outputs, one in each lane.
//
// A vector runs on from one row into the next, so narrow rows waste no lanes. Where padding keeps
// the width, as it usually does, the lanes then still read consecutive inputs.
class WindowVector {
 public:
  // Lanes from `count` on repeat the last output.
  WindowVector(const Window& window, int64_t first_output, int64_t count) : window_(window) {
    const auto position = window.Coordinates(first_output);
    VI carry = hn::Min(hn::Iota(di, 0), Broadcast(count - 1));
    for (int i = kMaxWindowRank - 1; i >= 0; --i) {
      const WindowAxis& axis = window.axes[i];
      VI index = hn::Add(Broadcast(position[i] - axis.output), carry);  // Negative once in range.
      for (carry = hn::Zero(di); !hn::AllTrue(di, hn::IsNegative(index));) {
        const auto wraps = hn::Not(hn::IsNegative(index));
        index = hn::MaskedSubOr(index, wraps, index, Broadcast(axis.output));
        carry = hn::MaskedAddOr(carry, wraps, carry, Broadcast(1));
      }
      corners_[i] = hn::MulAdd(hn::Add(index, Broadcast(axis.output)), Broadcast(axis.stride),
                               Broadcast(-axis.pad_begin));
    }
    offsets_ = corners_[0];
    for (int i = 1; i < kMaxWindowRank; ++i) {
      offsets_ = hn::MulAdd(offsets_, Broadcast(window.axes[i].input), corners_[i]);
    }

    const int64_t stride = window.axes.back().stride;
    const VI origins = hn::NegMulAdd(hn::Iota(di, 0), Broadcast(stride), offsets_);
    first_ = hn::GetLane(origins);
    second_ = hn::ExtractLane(origins, count - 1);
    in_first_ = hn::Eq(origins, Broadcast(first_));
    const auto regular = hn::Or(in_first_, hn::Eq(origins, Broadcast(second_)));
    step_ =
        stride <= 2 && hn::AllFalse(di, hn::AndNot(regular, hn::FirstN(di, count))) ? stride : 0;
  }

  // Calls `body(tap)` for each tap, in order. It may load from these planes of `input`.
  template <typename Body>
  HWY_INLINE void ForEachTap(std::span<const float> input, IndexRange planes, Body&& body) const {
    const auto [depth, height, width] = window_.axes;
    // A plain load also touches the lanes on padding, which must not lie outside the tensor.
    const int64_t least_shift = -planes.begin * window_.input_size() - std::min(first_, second_);
    const int64_t most_shift = std::ssize(input) - (planes.end - 1) * window_.input_size() -
                               step_ * kLanes - std::max(first_, second_);
    int64_t number = 0;
    for (int64_t z = 0; z < depth.kernel * depth.dilation; z += depth.dilation) {
      const auto in_slice = Between(corners_[0], -z, depth.input - z);
      for (int64_t y = 0; y < height.kernel * height.dilation; y += height.dilation) {
        const auto in_row = hn::And(in_slice, Between(corners_[1], -y, height.input - y));
        for (int64_t x = 0; x < width.kernel * width.dilation; x += width.dilation) {
          const auto inside = hn::And(in_row, Between(corners_[2], -x, width.input - x));
          const int64_t shift = (z * height.input + y) * width.input + x;
          body(Tap{.inside = hn::RebindMask(d, inside),
                   .offsets = hn::IfThenElseZero(inside, hn::Add(offsets_, Broadcast(shift))),
                   .in_first = hn::RebindMask(d, in_first_),
                   .first = first_ + shift,
                   .second = second_ + shift,
                   .step = shift >= least_shift && shift <= most_shift ? step_ : 0,
                   .number = number++});
        }
      }
    }
  }

  V CountTaps(bool include_pad) const {
    VI product = Broadcast(1);
    for (int i = 0; i < kMaxWindowRank; ++i) {
      const WindowAxis& axis = window_.axes[i];
      const int64_t begin = include_pad ? -axis.pad_begin : 0;
      const int64_t end = axis.input + (include_pad ? axis.pad_end : 0);
      VI count = hn::Zero(di);
      for (int64_t shift = 0; shift < axis.kernel * axis.dilation; shift += axis.dilation) {
        const auto counts = Between(corners_[i], begin - shift, end - shift);
        count = hn::MaskedAddOr(count, counts, count, Broadcast(1));
      }
      product = hn::Mul(product, count);
    }
    return hn::ConvertTo(d, product);
  }

 private:
  VI corners_[kMaxWindowRank];  // Where each window's first tap falls, along each axis.
  VI offsets_;                  // The same, as an offset in a plane.
  hn::Mask<DI> in_first_;       // These are as in Tap, for the first one.
  int64_t first_;
  int64_t second_;
  int64_t step_;
  const Window& window_;
};

void PackPatches(const Window& window, std::span<const float> input, int64_t first_plane,
                 IndexRange rows, IndexRange columns, int64_t panel_width, float* panels) {
  const int64_t taps = window.taps();
  const int64_t plane_size = window.input_size();
  // Each tap has its own run of channels, since `rows` may start and end within a channel.
  const IndexRange channels = {rows.begin / taps, rows.end / taps};
  const IndexRange end_taps = {rows.begin % taps, rows.end % taps};
  const IndexRange planes = {first_plane + channels.begin,
                             first_plane + DivideRoundingUp(rows.end, taps)};
  const float* const image = input.data() + first_plane * plane_size;

  for (int64_t i = 0; i < columns.size(); i += kLanes) {
    const WindowVector windows(window, columns.begin + i, std::min(kLanes, columns.size() - i));
    float* const lanes = panels + i / panel_width * panel_width * rows.size() + i % panel_width;
    windows.ForEachTap(input, planes, [=](const Tap& tap) HWY_ATTR {
      const int64_t begin = channels.begin + (tap.number < end_taps.begin ? 1 : 0);
      const int64_t end = channels.end + (tap.number < end_taps.end ? 1 : 0);
      for (int64_t channel = begin; channel < end; ++channel) {
        hn::Store(hn::IfThenElseZero(tap.inside, tap.Load(image + channel * plane_size)), d,
                  lanes + (channel * taps + tap.number - rows.begin) * panel_width);
      }
    });
  }
}

// Folds each window of a block into an output. The planes go side by side, to share the work of
// finding each tap and to hide the latency of each step; `p` numbers them within the block.
//   start(p)                     gives the first state,
//   step(p, tap, state, values)  the next, and
//   divisor(windows)             what the last is divided by.
template <typename Start, typename Step, typename Divisor>
HWY_INLINE void FoldWindows(const PlaneBlock& block, Start start, Step step, Divisor divisor) {
  const Window& window = block.window;
  const int64_t output_size = window.output_size();
  const float* planes[kBlockPlanes];
  for (int64_t p = 0; p < kBlockPlanes; ++p) {
    const int64_t plane = std::min(block.planes.begin + p, block.planes.end - 1);
    planes[p] = block.input.data() + plane * window.input_size();
  }
  for (int64_t i = block.outputs.begin; i < block.outputs.end; i += kLanes) {
    const int64_t count = std::min(kLanes, block.outputs.end - i);
    const WindowVector windows(window, i, count);
    V states[kBlockPlanes];
    HWY_UNROLL(8)
    for (int64_t p = 0; p < kBlockPlanes; ++p) states[p] = start(p);
    windows.ForEachTap(block.input, block.planes, [&](const Tap& tap) HWY_ATTR {
      HWY_UNROLL(8)
      for (int64_t p = 0; p < kBlockPlanes; ++p) {
        states[p] = step(p, tap, states[p], tap.Load(planes[p]));
      }
    });
    const V by = divisor(windows);
    HWY_UNROLL(8)
    for (int64_t p = 0; p < kBlockPlanes; ++p) {
      if (p >= block.planes.size()) break;
      float* const to = block.output + (block.planes.begin + p) * output_size + i;
      if (count == kLanes) {
        hn::StoreU(hn::Div(states[p], by), d, to);
      } else {
        hn::StoreN(hn::Div(states[p], by), d, to, count);
      }
    }
  }
}

HWY_INLINE V One(const WindowVector& /*windows*/) { return hn::Set(d, 1); }

void Depthwise(const PlaneBlock& block, int64_t channels, const float* filters, const float* bias) {
  const float* filter_of[kBlockPlanes];
  float bias_of[kBlockPlanes];
  for (int64_t p = 0; p < kBlockPlanes; ++p) {
    const int64_t channel = (block.planes.begin + p) % channels;
    filter_of[p] = filters + channel * block.window.taps();
    bias_of[p] = bias != nullptr ? bias[channel] : 0;
  }
  FoldWindows(
      block, [&](int64_t p) HWY_ATTR { return hn::Set(d, bias_of[p]); },
      [&](int64_t p, const Tap& tap, V sum, V values) HWY_ATTR {
        return hn::MulAdd(hn::IfThenElseZero(tap.inside, values),
                          hn::Set(d, filter_of[p][tap.number]), sum);
      },
      One);
}

// NaN wins, and then stays.
HWY_INLINE hn::Mask<D> Beats(V values, V best) {
  return hn::Or(hn::Gt(values, best), hn::IsNaN(values));
}

void MaxPool(const PlaneBlock& block) {
  FoldWindows(
      block, [](int64_t /*p*/) HWY_ATTR { return hn::Set(d, -kInfinity); },
      [](int64_t /*p*/, const Tap& tap, V best, V values) HWY_ATTR {
        return hn::IfThenElse(hn::And(tap.inside, Beats(values, best)), values, best);
      },
      One);
}

void AveragePool(const PlaneBlock& block, bool count_include_pad) {
  FoldWindows(
      block, [](int64_t /*p*/) HWY_ATTR { return hn::Zero(d); },
      [](int64_t /*p*/, const Tap& tap, V sum, V values)
          HWY_ATTR { return hn::Add(sum, hn::IfThenElseZero(tap.inside, values)); },
      [&](const WindowVector& windows)
          HWY_ATTR { return hn::Max(windows.CountTaps(count_include_pad), One(windows)); });
}

float PlaneMax(std::span<const float> plane) {
  V best = hn::Set(d, -kInfinity);
  for (size_t i = 0; i < plane.size(); i += kLanes) {
    const V values = hn::LoadNOr(hn::Set(d, -kInfinity), d, &plane[i], plane.size() - i);
    best = hn::IfThenElse(Beats(values, best), values, best);
  }
  return hn::AllFalse(d, hn::IsNaN(best)) ? hn::ReduceMax(d, best) : NAN;
}

float PlaneAverage(std::span<const float> plane) {
  constexpr size_t kRun = 64 * kLanes;  // Short float sums, so that large planes lose no digits.
  double total = 0;
  for (size_t begin = 0; begin < plane.size(); begin += kRun) {
    const size_t end = std::min(begin + kRun, plane.size());
    V sum = hn::Zero(d);
    for (size_t i = begin; i < end; i += kLanes)
      sum = hn::Add(sum, hn::LoadN(d, &plane[i], end - i));
    total += hn::ReduceSum(d, sum);
  }
  return static_cast<float>(total / plane.size());
}

}  // namespace

const WindowRoutines* WindowRoutinesOfTarget() {
  static constexpr WindowRoutines kRoutines = {PackPatches, Depthwise, MaxPool,
                                               AveragePool, PlaneMax,  PlaneAverage};
  return &kRoutines;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(WindowRoutinesOfTarget);

bool FitsWindowRoutines(const Window& window) {
  double positions = 1;
  for (const WindowAxis& axis : window.axes) {
    positions *= axis.pad_begin + axis.input + axis.pad_end + (axis.kernel - 1) * axis.dilation;
  }
  return positions <= std::numeric_limits<int32_t>::max();
}

const WindowRoutines& ChooseWindowRoutines() {
  return *HWY_DYNAMIC_DISPATCH(WindowRoutinesOfTarget)();
}

}  // namespace tenon::cpu
#endif
