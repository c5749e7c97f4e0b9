#include "core/providers/cpu/channels_last_simd.h"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/providers/cpu/channels_last_simd.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
//
#include "core/providers/cpu/vector_loop-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

constexpr D d;
constexpr int64_t kLanes = hn::MaxLanes(d);
// Outputs that go side by side, to share each weight and to hide the latency of each step.
constexpr int64_t kAbreast = 4;

// Neighbouring outputs of one row, and the taps of theirs that fall on the input.
struct Spot {
  int64_t y;
  int64_t x;
  IndexRange rows;
  IndexRange columns;
};

// A Fold makes one output of the values in a window:
//   Start(channel, part)        gives the first state,
//   Weight(tap, channel, part)  what Step needs of a tap,
//   Step(state, weight, value)  the next state, and
//   Finish(state, spot)         the output.
template <int kOutputs, typename Fold>
HWY_INLINE void FoldSpot(const ImageRows& job, const Fold& fold, const Spot& spot, int64_t image,
                         float* output) {
  const WindowAxis& height = job.window.axes[1];
  const WindowAxis& width = job.window.axes[2];
  const int64_t channels = job.channels;
  const int64_t next_window = kOutputs > 1 ? width.stride * channels : 0;
  const auto fold_vector = [&](int64_t channel, auto part) HWY_ATTR {
    V states[kOutputs];
    std::fill_n(states, kOutputs, fold.Start(channel, part));
    for (int64_t i = spot.rows.begin; i < spot.rows.end; ++i) {
      const int64_t row = image * height.input + height.InputAt(spot.y, i);
      for (int64_t j = spot.columns.begin; j < spot.columns.end; ++j) {
        const float* const values =
            job.input + (row * width.input + width.InputAt(spot.x, j)) * channels + channel;
        const V weight = fold.Weight(i * width.kernel + j, channel, part);
        HWY_UNROLL(4)
        for (int k = 0; k < kOutputs; ++k) {
          states[k] = fold.Step(states[k], weight, part.Load(d, values + k * next_window));
        }
      }
    }
    HWY_UNROLL(4)
    for (int k = 0; k < kOutputs; ++k) {
      part.Store(fold.Finish(states[k], spot), d, output + k * channels + channel);
    }
  };
  if (channels < kLanes) return fold_vector(0, FirstLanes{static_cast<size_t>(channels)});
  // The last vector steps back to overlap the one before.
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    fold_vector(std::min(channel, channels - kLanes), WholeVector());
  }
}

template <typename Fold>
HWY_FLATTEN void FoldWindows(const ImageRows& job, const Fold& fold) {
  const WindowAxis& height = job.window.axes[1];
  const WindowAxis& width = job.window.axes[2];
  const IndexRange unclipped = {width.OutputsInside(0).begin,
                                width.OutputsInside(width.kernel - 1).end};
  for (int64_t row = job.rows.begin; row < job.rows.end; ++row) {
    const int64_t image = row / height.output;
    Spot spot = {.y = row % height.output};
    spot.rows = height.TapsInside(spot.y);
    while (spot.x < width.output) {
      float* const output = job.output + (row * width.output + spot.x) * job.channels;
      spot.columns = width.TapsInside(spot.x);
      if (spot.x >= unclipped.begin && spot.x + kAbreast <= unclipped.end) {
        FoldSpot<kAbreast>(job, fold, spot, image, output);
        spot.x += kAbreast;
      } else {
        FoldSpot<1>(job, fold, spot, image, output);
        ++spot.x;
      }
    }
  }
}

struct WeightedSum {
  V Start(int64_t channel, auto part) const {
    return bias != nullptr ? part.Load(d, bias + channel) : hn::Zero(d);
  }
  V Weight(int64_t tap, int64_t channel, auto part) const {
    return part.Load(d, filters + tap * channels + channel);
  }
  static V Step(V sum, V weight, V value) { return hn::MulAdd(weight, value, sum); }
  V Finish(V sum, const Spot& /*spot*/) const { return rectify ? Rectify(sum) : sum; }

  const float* filters;
  const float* bias;
  int64_t channels;
  bool rectify;
};

struct Unweighted {
  static V Weight(int64_t /*tap*/, int64_t /*channel*/, auto /*part*/) { return hn::Zero(d); }
};

struct Maximum : Unweighted {
  static V Start(int64_t /*channel*/, auto /*part*/) {
    return hn::Set(d, -std::numeric_limits<float>::infinity());
  }
  static V Step(V best, V /*weight*/, V value) { return MaxOrNaN(value, best); }
  static V Finish(V best, const Spot& /*spot*/) { return best; }
};

struct Average : Unweighted {
  static V Start(int64_t /*channel*/, auto /*part*/) { return hn::Zero(d); }
  static V Step(V sum, V /*weight*/, V value) { return hn::Add(sum, value); }
  V Finish(V sum, const Spot& spot) const {
    const int64_t taps = height.TapsInside(spot.y).size() * width.TapsInside(spot.x).size();
    return hn::Div(sum, hn::Set(d, static_cast<float>(std::max<int64_t>(taps, 1))));
  }

  // Their input is all that counts.
  WindowAxis height;
  WindowAxis width;
};

void Depthwise(const ImageRows& rows, const float* filters, const float* bias, bool rectify) {
  FoldWindows(rows, WeightedSum{filters, bias, rows.channels, rectify});
}

void MaxPool(const ImageRows& rows) { FoldWindows(rows, Maximum()); }

void AveragePool(const ImageRows& rows, bool count_include_pad) {
  const auto counted = [&](WindowAxis axis) {
    if (count_include_pad) axis.input += std::exchange(axis.pad_begin, 0) + axis.pad_end;
    return axis;
  };
  FoldWindows(rows, Average{{}, counted(rows.window.axes[1]), counted(rows.window.axes[2])});
}

}  // namespace

const ChannelsLastRoutines* ChannelsLastRoutinesOfTarget() {
  static constexpr ChannelsLastRoutines kRoutines = {Depthwise, MaxPool, AveragePool};
  return &kRoutines;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(ChannelsLastRoutinesOfTarget);

const ChannelsLastRoutines& ChooseChannelsLastRoutines() {
  return *HWY_DYNAMIC_DISPATCH(ChannelsLastRoutinesOfTarget)();
}

}  // namespace tenon::cpu
#endif
