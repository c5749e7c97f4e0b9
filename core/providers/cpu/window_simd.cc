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

// One tap of a vector of windows.
struct Tap {
  int64_t number;      // Within the window, row-major.
  int64_t shift;       // From the window's corner, as an offset in a plane.
  hn::Mask<D> inside;  // The lanes in which it falls on the input. The others load rubbish.
};

// The ways to load a tap from a plane, fastest first. Their offsets are those of the corners.

template <int kStride>
struct LoadRun {
  HWY_INLINE V operator()(const float* plane, const Tap& tap) const {
    const float* const from = plane + (offset + tap.shift);
    if constexpr (kStride == 1) return hn::LoadU(d, from);
    return hn::ConcatEven(d, hn::LoadU(d, from + kLanes), hn::LoadU(d, from));
  }

  int64_t offset;
};

template <int kStride>
struct LoadTwoRuns {
  HWY_INLINE V operator()(const float* plane, const Tap& tap) const {
    return hn::IfThenElse(in_first, first(plane, tap), second(plane, tap));
  }

  hn::Mask<D> in_first;
  LoadRun<kStride> first;
  LoadRun<kStride> second;
};

struct LoadScattered {
  HWY_INLINE V operator()(const float* plane, const Tap& tap) const {
    const VI shifted = hn::Add(offsets, Broadcast(tap.shift));
    return hn::GatherIndex(d, plane, hn::IfThenElseZero(hn::RebindMask(di, tap.inside), shifted));
  }

  VI offsets;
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

  // Calls `body(load)` with the fastest way to load from these planes of `input`.
  template <typename Body>
  HWY_INLINE void WithLoad(std::span<const float> input, IndexRange planes, Body&& body) const {
    // A run also touches the lanes on padding, which must not lie outside the tensor.
    int64_t last_shift = 0;
    for (const WindowAxis& axis : window_.axes) {
      last_shift = last_shift * axis.input + (axis.kernel - 1) * axis.dilation;
    }
    const int64_t begin = planes.begin * window_.input_size() + std::min(first_, second_);
    const int64_t end = (planes.end - 1) * window_.input_size() + std::max(first_, second_) +
                        last_shift + step_ * kLanes;
    const auto in_first = hn::RebindMask(d, in_first_);
    if (step_ == 0 || begin < 0 || end > std::ssize(input)) return body(LoadScattered{offsets_});
    if (first_ == second_) return step_ == 1 ? body(LoadRun<1>{first_}) : body(LoadRun<2>{first_});
    if (step_ == 1) return body(LoadTwoRuns<1>{in_first, {first_}, {second_}});
    return body(LoadTwoRuns<2>{in_first, {first_}, {second_}});
  }

  // Calls `body(tap)` for each tap, in order.
  template <typename Body>
  HWY_INLINE void ForEachTap(Body&& body) const {
    const auto [depth, height, width] = window_.axes;
    int64_t number = 0;
    for (int64_t z = 0; z < depth.kernel * depth.dilation; z += depth.dilation) {
      const auto in_slice = Between(corners_[0], -z, depth.input - z);
      for (int64_t y = 0; y < height.kernel * height.dilation; y += height.dilation) {
        const auto in_row = hn::And(in_slice, Between(corners_[1], -y, height.input - y));
        for (int64_t x = 0; x < width.kernel * width.dilation; x += width.dilation) {
          const auto inside = hn::And(in_row, Between(corners_[2], -x, width.input - x));
          body(Tap{number++, (z * height.input + y) * width.input + x, hn::RebindMask(d, inside)});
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
  // Unless step_ is 0, lane i's offset is first_ + i * step_ or, once the row has changed,
  // second_ + i * step_.
  hn::Mask<DI> in_first_;
  int64_t first_;
  int64_t second_;
  int64_t step_;
  const Window& window_;
};

HWY_FLATTEN void PackPatches(const Window& window, std::span<const float> input,
                             int64_t first_plane, IndexRange rows, IndexRange columns,
                             int64_t panel_width, float* panels) {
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
    windows.WithLoad(input, planes, [&](auto load) HWY_ATTR {
      windows.ForEachTap([=](const Tap& tap) HWY_ATTR {
        const int64_t begin = channels.begin + (tap.number < end_taps.begin ? 1 : 0);
        const int64_t end = channels.end + (tap.number < end_taps.end ? 1 : 0);
        for (int64_t channel = begin; channel < end; ++channel) {
          hn::Store(hn::IfThenElseZero(tap.inside, load(image + channel * plane_size, tap)), d,
                    lanes + (channel * taps + tap.number - rows.begin) * panel_width);
        }
      });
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
  const int64_t plane_size = window.input_size();
  // A short block does some planes twice, rather than need loops of its own.
  const float* planes[kBlockPlanes];
  for (int64_t p = 0; p < kBlockPlanes; ++p) {
    planes[p] = &block.input[std::min(block.planes.begin + p, block.planes.end - 1) * plane_size];
  }
  for (int64_t i = block.outputs.begin; i < block.outputs.end; i += kLanes) {
    const int64_t count = std::min(kLanes, block.outputs.end - i);
    const WindowVector windows(window, i, count);
    V states[kBlockPlanes];
    HWY_UNROLL(8)
    for (int64_t p = 0; p < kBlockPlanes; ++p) states[p] = start(p);
    windows.WithLoad(block.input, block.planes, [&](auto load) HWY_ATTR {
      windows.ForEachTap([&](const Tap& tap) HWY_ATTR {
        HWY_UNROLL(8)
        for (int64_t p = 0; p < kBlockPlanes; ++p) {
          states[p] = step(p, tap, states[p], load(planes[p], tap));
        }
      });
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

HWY_FLATTEN void Depthwise(const PlaneBlock& block, int64_t channels, const float* filters,
                           const float* bias) {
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

HWY_FLATTEN void MaxPool(const PlaneBlock& block) {
  FoldWindows(
      block, [](int64_t /*p*/) HWY_ATTR { return hn::Set(d, -kInfinity); },
      [](int64_t /*p*/, const Tap& tap, V best, V values) HWY_ATTR {
        return hn::IfThenElse(hn::And(tap.inside, Beats(values, best)), values, best);
      },
      One);
}

HWY_FLATTEN void AveragePool(const PlaneBlock& block, bool count_include_pad) {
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
