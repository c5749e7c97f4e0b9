// The geometry of a window that slides over the spatial axes of [N,C,...], for Conv and the pools.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/common/shape.h"
#include "core/ops/node_reader.h"

namespace tenon {

inline constexpr int kMaxWindowRank = 3;

// The integers in [begin, end).
struct IndexRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// One spatial axis, with its padding resolved. The default is an axis that changes nothing.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;  // In ceil mode, the last window may reach beyond it.

  // The position that a tap of one output's window reads. Outside [0, input) lies padding.
  int64_t InputAt(int64_t output_index, int64_t tap) const {
    return output_index * stride + tap * dilation - pad_begin;
  }

  // The taps of one output's window that fall on the input.
  IndexRange TapsInside(int64_t output_index) const {
    return StepsInside(InputAt(output_index, 0), dilation, kernel);
  }

  // The outputs for which this tap falls on the input.
  IndexRange OutputsInside(int64_t tap) const {
    return StepsInside(InputAt(0, tap), stride, output);
  }

  // Whether each output reads just the input at its own position.
  bool is_identity() const { return kernel == 1 && stride == 1 && output == input; }

 private:
  // The i in [0, count) for which first + i * step is in [0, input).
  IndexRange StepsInside(int64_t first, int64_t step, int64_t count) const {
    const auto steps_to = [&](int64_t bound) {
      if (first >= bound) return int64_t{0};
      return first + (count - 1) * step < bound ? count : DivideRoundingUp(bound - first, step);
    };
    return {steps_to(0), steps_to(input)};
  }
};

struct Window {
  int rank = 0;
  // Depth, height and width. The real axes are the last `rank`, so that one loop serves all ranks.
  std::array<WindowAxis, kMaxWindowRank> axes;

  int64_t input_size() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_size() const { return axes[0].output * axes[1].output * axes[2].output; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }

  // Calls `body(tap, input)` for each tap of one output's window that falls on the input. All three
  // are row-major numbers.
  template <typename Body>
  void ForEachTapInside(int64_t output, Body&& body) const {
    const auto& [depth, height, width] = axes;
    const auto [z, y, x] = Coordinates(output);
    const IndexRange slices = depth.TapsInside(z);
    const IndexRange rows = height.TapsInside(y);
    const IndexRange columns = width.TapsInside(x);
    for (int64_t i = slices.begin; i < slices.end; ++i) {
      for (int64_t j = rows.begin; j < rows.end; ++j) {
        const int64_t tap_row = i * height.kernel + j;
        const int64_t input_row = depth.InputAt(z, i) * height.input + height.InputAt(y, j);
        for (int64_t k = columns.begin; k < columns.end; ++k) {
          body(tap_row * width.kernel + k, input_row * width.input + width.InputAt(x, k));
        }
      }
    }
  }

  // Where the output with this row-major number lies on each axis.
  std::array<int64_t, kMaxWindowRank> Coordinates(int64_t output) const {
    const int64_t row = output / axes[2].output;
    return {row / axes[1].output, row % axes[1].output, output % axes[2].output};
  }

  // [batch, channels, the real axes' outputs...].
  Dims OutputShape(int64_t batch, int64_t channels) const;
};

// kernel_shape, strides, dilations, pads, auto_pad and ceil_mode.
class WindowAttributes {
 public:
  explicit WindowAttributes(NodeReader& node);

  // Empty if the node does not state it.
  const Dims& kernel_shape() const { return kernel_shape_; }

  // `input` is [N,C,...], and `kernel` has one size for each spatial axis.
  absl::StatusOr<Window> Resolve(const Dims& input, const Dims& kernel) const;
  // The window that slides over a ConvTranspose's output and gives `input`. The last two may be
  // empty.
  absl::StatusOr<Window> ResolveTransposed(const Dims& input, const Dims& kernel,
                                           const Dims& output_padding,
                                           const Dims& output_shape) const;

 private:
  enum class AutoPad { kNotSet, kValid, kSameUpper, kSameLower };

  // Without outputs, or the pads of auto_pad.
  absl::StatusOr<Window> Outline(const Dims& input, const Dims& kernel) const;
  absl::Status ResolvePadsAndOutput(WindowAxis& axis) const;

  Dims kernel_shape_;
  Dims strides_;
  Dims dilations_;
  Dims pads_;
  AutoPad auto_pad_ = AutoPad::kNotSet;
  bool ceil_mode_;
};

}  // namespace tenon
