#include "core/ops/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/ops/steering.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"

namespace tenon::cpu {
namespace {

using Padding = GridSampleOp::Padding;

constexpr int64_t kGrain = 1 << 13;

// NaN counts as far outside.
double Bounded(double coordinate) {
  return std::isnan(coordinate) ? -0x1p50 : std::clamp(coordinate, -0x1p50, 0x1p50);
}

// The elements of a plane that make one sample, and their weights. It serves every channel.
class Sample {
 public:
  Sample(Interpolation mode, Padding padding, bool align_corners = false)
      : mode_(mode), padding_(padding), align_corners_(align_corners) {}

  // Outermost first, and at most kMaxWindowRank.
  void AddAxis(double coordinate, int64_t size) {
    coordinate = Bounded(coordinate);
    const bool rounds = mode_ == Interpolation::kNearest;
    const int reach = ReachOf(mode_);
    const auto first = static_cast<int64_t>(rounds ? std::nearbyint(coordinate)
                                                   : std::floor(coordinate) - reach + 1);
    const auto before = taps_;
    const int count_before = std::exchange(count_, 0);
    for (int64_t index = first; index < first + (rounds ? 1 : 2 * reach); ++index) {
      const int64_t inside = Inside(index, size);
      const auto weight =
          static_cast<float>(rounds ? 1 : WeightAt(mode_, static_cast<double>(index) - coordinate));
      for (int i = 0; inside >= 0 && i < count_before; ++i) {
        taps_[count_++] = {before[i].offset * size + inside, before[i].weight * weight};
      }
    }
  }

  float Sum(const float* plane) const {
    float sum = 0;
    for (int i = 0; i < count_; ++i) sum += taps_[i].weight * plane[taps_[i].offset];
    return sum;
  }

  float LargestTerm(const float* plane) const {
    float largest = -INFINITY;
    for (int i = 0; i < count_; ++i)
      largest = std::max(largest, taps_[i].weight * plane[taps_[i].offset]);
    return largest;
  }

 private:
  struct Tap {
    int64_t offset;
    float weight;
  };

  // Negative for a zero.
  int64_t Inside(int64_t index, int64_t size) const {
    if (index >= 0 && index < size) return index;
    if (padding_ == Padding::kZeros) return -1;
    if (padding_ == Padding::kBorder || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
    const int64_t period = 2 * (align_corners_ ? size - 1 : size);
    const int64_t phase = (index % period + period) % period;
    return phase < size ? phase : period - phase - (align_corners_ ? 0 : 1);
  }

  Interpolation mode_;
  Padding padding_;
  bool align_corners_;
  std::array<Tap, 64> taps_ = {{{0, 1}}};
  int count_ = 1;
};

class GridSampleKernel final : public OpKernel<GridSampleOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& x = context.inputs[0];
    const Tensor& y = context.outputs[0];
    const int rank = x.rank() - 2;
    const int64_t channels = x.shape[1];
    const int64_t points = y.strides[1];
    context.threads->ForRanges(
        x.shape[0] * points, kGrain / channels, [&](int64_t begin, int64_t end, int /*worker*/) {
          for (int64_t point = begin; point < end; ++point) {
            Sample sample(op().mode, op().padding, op().align_corners);
            for (int axis = 0; axis < rank; ++axis) {
              const double unit =
                  (context.inputs[1].as<float>()[(point + 1) * rank - 1 - axis] + 1.0) / 2;
              const auto size = static_cast<double>(x.shape[2 + axis]);
              // In float, a coordinate that was meant to lie halfway does.
              sample.AddAxis(
                  static_cast<float>(op().align_corners ? unit * (size - 1) : unit * size - 0.5),
                  x.shape[2 + axis]);
            }
            for (int64_t plane = point / points * channels, c = 0; c < channels; ++plane, ++c) {
              y.as<float>()[plane * points + point % points] =
                  sample.Sum(x.as<float>() + plane * x.strides[1]);
            }
          }
        });
    return absl::OkStatus();
  }
};

class DeformedPatchesKernel final : public OpKernel<DeformedPatchesOp> {
 public:
  using OpKernel::OpKernel;
  using enum DeformedPatchesOp::Input;

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<Window>(), op().Geometry(context.inputs));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& window = context.params<Window>();
    context.threads->For(context.inputs[kX].shape[0] * op().groups * window.taps(),
                         [&](int64_t row, int /*worker*/) { SampleTap(context, window, row); });
    return absl::OkStatus();
  }

 private:
  // `row` counts images, groups and taps.
  void SampleTap(const ComputeContext& context, const Window& window, int64_t row) const {
    const Args inputs = context.inputs;
    const int64_t channels = inputs[kX].shape[1] / op().groups;
    const int64_t windows = window.output_size();
    const int64_t tap = row % window.taps();
    const auto& [depth, height, width] = window.axes;
    const std::array taps = {tap / width.kernel / height.kernel, tap / width.kernel % height.kernel,
                             tap % width.kernel};
    for (int64_t output = 0; output < windows; ++output) {
      const auto position = window.Coordinates(output);
      Sample sample(Interpolation::kLinear, Padding::kZeros);
      for (int i = 0, axis = kMaxWindowRank - window.rank; i < window.rank; ++i, ++axis) {
        const float offset =
            inputs[kOffsets].as<float>()[(row * window.rank + i) * windows + output];
        sample.AddAxis(
            static_cast<double>(window.axes[axis].InputAt(position[axis], taps[axis])) + offset,
            window.axes[axis].input);
      }
      const float mask = inputs.has(kMask) ? inputs[kMask].as<float>()[row * windows + output] : 1;
      for (int64_t plane = row / window.taps() * channels, c = 0; c < channels; ++plane, ++c) {
        context.outputs[0].as<float>()[(plane * window.taps() + tap) * windows + output] =
            mask * sample.Sum(inputs[kX].as<float>() + plane * window.input_size());
      }
    }
  }
};

class RoiKernel final : public OpKernel<RoiOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& x = context.inputs[0];
    const Tensor& y = context.outputs[0];
    for (int64_t box = 0; box < y.shape[0]; ++box) {
      const double image = ImageOf(context.inputs, box);
      if (image >= 0 && image < static_cast<double>(x.shape[0])) continue;
      return InvalidArgument("box ", box, " is in image ", image, ", but there are ", x.shape[0]);
    }
    const int64_t bins = y.strides[1];
    context.threads->ForRanges(
        y.shape[0] * bins, kGrain / x.shape[1], [&](int64_t begin, int64_t end, int /*worker*/) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t box = i / bins;
            const float* const corners =
                context.inputs[1].as<float>() + (box + 1) * context.inputs[1].shape[1] - 4;
            const Bin bin = {
                .image = x.as<float>() +
                         static_cast<int64_t>(ImageOf(context.inputs, box)) * x.strides[0],
                .results = y.as<float>() + box * y.strides[0] + i % bins,
                .rows =
                    SideOf(corners[1], corners[3], i % bins / y.shape[3], y.shape[2], x.shape[2]),
                .columns = SideOf(corners[0], corners[2], i % y.shape[3], y.shape[3], x.shape[3])};
            Pool(bin, x, bins);
          }
        });
    return absl::OkStatus();
  }

 private:
  // The samples of a bin along one axis.
  struct Side {
    double first;
    double step;
    int64_t count;
  };
  struct Bin {
    const float* image;
    float* results;  // That of the first channel.
    Side rows;
    Side columns;
  };

  double ImageOf(Args inputs, int64_t box) const {
    return op().aligns ? ReadNumber(inputs[2], box) : inputs[1].as<float>()[box * 5];
  }

  Side SideOf(float low, float high, int64_t bin, int64_t bins, int64_t size) const {
    const auto count = static_cast<float>(bins);
    const auto place = static_cast<float>(bin);
    const auto most = static_cast<double>(size);
    if (!op().aligns) {
      const float start = std::round(low * op().scale);
      const float width = std::max(std::round(high * op().scale) - start + 1, 1.0F) / count;
      const double first = std::clamp(Bounded(start + std::floor(place * width)), 0.0, most);
      const double end = std::clamp(Bounded(start + std::ceil((place + 1) * width)), first, most);
      return {first, 1, static_cast<int64_t>(end - first)};
    }
    const float length = high * op().scale - low * op().scale;
    const double width = (op().half_pixel ? length : std::max(length, 1.0F)) / count;
    // The cap matters only for a bin far larger than the image, which would else take for ever.
    const double samples =
        std::clamp(op().sampling_ratio > 0 ? static_cast<double>(op().sampling_ratio)
                                           : std::ceil(Bounded(width)),
                   0.0, 4 * most + 64);
    const double start = low * op().scale - (op().half_pixel ? 0.5 : 0) + place * width;
    return {start + width / samples / 2, width / samples, static_cast<int64_t>(samples)};
  }

  void Pool(const Bin& bin, const Tensor& x, int64_t stride) const {
    const int64_t count = bin.rows.count * bin.columns.count;
    for (int64_t c = 0; c < x.shape[1]; ++c)
      bin.results[c * stride] = op().averages || count == 0 ? 0 : -INFINITY;
    for (int64_t i = 0; i < count; ++i) {
      Sample sample(op().aligns ? Interpolation::kLinear : Interpolation::kNearest,
                    Padding::kBorder);
      bool inside = true;
      const auto add_axis = [&](const Side& side, int64_t index, int64_t size) {
        const double coordinate = side.first + side.step * static_cast<double>(index);
        inside &= coordinate >= -1 && coordinate <= static_cast<double>(size);
        sample.AddAxis(std::clamp(coordinate, 0.0, static_cast<double>(size - 1)), size);
      };
      add_axis(bin.rows, i / bin.columns.count, x.shape[2]);
      add_axis(bin.columns, i % bin.columns.count, x.shape[3]);
      for (int64_t c = 0; c < x.shape[1]; ++c) {
        const float* const plane = bin.image + c * x.strides[1];
        float& result = bin.results[c * stride];
        if (op().averages) {
          result += inside ? sample.Sum(plane) / static_cast<float>(count) : 0;
        } else {
          result = std::max(result, inside ? sample.LargestTerm(plane) : 0);
        }
      }
    }
  }
};

}  // namespace

std::span<const KernelRow> SamplingKernels() {
  static constexpr KernelRow kRows[] = {
      {"GridSample", MakeOpKernel<GridSampleKernel>},
      {"MaxRoiPool", MakeOpKernel<RoiKernel>},
      {"RoiAlign", MakeOpKernel<RoiKernel>},
      {"tenon.DeformedPatches", MakeOpKernel<DeformedPatchesKernel>},
  };
  return kRows;
}

}  // namespace tenon::cpu
