#include "core/ops/pool.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/common/dispatch.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/plane_blocks.h"
#include "core/providers/cpu/window_simd.h"

namespace tenon::cpu {
namespace {

// Inputs that are worth handing to a thread.
constexpr int64_t kGrain = 1 << 15;

// The vector routines visit every tap, even on padding, so a vast window would keep them for ever.
constexpr int64_t kMaxVectorTaps = 4096;

bool CoversPlane(const Window& window) {
  return std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.kernel == axis.input && axis.dilation == 1 && axis.pad_begin + axis.pad_end == 0;
  });
}

// The same window, on an input of which the padding is a part.
Window WithPaddingInside(Window window) {
  for (WindowAxis& axis : window.axes) {
    axis.input += axis.pad_begin + axis.pad_end;
    axis.pad_begin = axis.pad_end = 0;
  }
  return window;
}

int64_t CountTapsInside(const Window& window, int64_t output) {
  const auto position = window.Coordinates(output);
  int64_t count = 1;
  for (int i = 0; i < kMaxWindowRank; ++i) count *= window.axes[i].TapsInside(position[i]).size();
  return count;
}

int64_t ColumnMajorOffset(const Window& window, int64_t row_major_offset) {
  int64_t offset = 0;
  for (int i = kMaxWindowRank - 1; i >= 0; --i) {
    offset = offset * window.axes[i].input + row_major_offset % window.axes[i].input;
    row_major_offset /= window.axes[i].input;
  }
  return offset;
}

// A global pool is one whose window is the whole plane. A window that holds only padding has the
// average 0, the maximum that every value exceeds or equals, and the index -1.
template <typename T>
class PoolKernel : public Kernel {
 public:
  // `op` is null for a global pool.
  PoolKernel(Pooling pooling, const PoolOp* op)
      : pooling_(pooling), op_(op), routines_(ChooseWindowRoutines()) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& x = context.inputs[0];
    auto& [window, method] = context.params<Params>();
    if (op_ != nullptr) {
      TENON_ASSIGN_OR_RETURN(window, op_->Geometry(x.shape));
    } else {
      window.axes.back().input = window.axes.back().kernel = x.shape.Product(2, x.rank());
    }
    method = Method::kPlain;
    if (std::is_same_v<T, float> && x.size() > 0 && !context.outputs.has(1) &&
        pooling_ != Pooling::kSum) {
      if (CoversPlane(window)) {
        method = Method::kWholePlanes;
      } else if (window.taps() <= kMaxVectorTaps && FitsWindowRoutines(window)) {
        method = Method::kVectors;
      }
    }
    if (std::is_integral_v<T> && x.size() > 0 && !context.outputs.has(1)) method = Method::kRows;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    const Window& window = params.window;
    if (params.method == Method::kVectors) {
      ForEachPlaneBlock(context, window, [&](const PlaneBlock& block) {
        if (pooling_ == Pooling::kMax) {
          routines_.max_pool(block);
        } else {
          routines_.average_pool(block, op_->count_include_pad());
        }
      });
      return absl::OkStatus();
    }
    if constexpr (std::is_integral_v<T>) {
      if (params.method == Method::kRows) {
        const int64_t width = window.axes.back().output;
        context.threads->ForRanges(context.outputs[0].size() / width,
                                   kGrain / window.taps() / width,
                                   [&](int64_t begin, int64_t end, int /*worker*/) {
                                     for (int64_t row = begin; row < end; ++row) {
                                       FindMaxima(context, window, row * width);
                                     }
                                   });
        return absl::OkStatus();
      }
    }
    const auto pool = params.method == Method::kWholePlanes ? &PoolKernel::PoolPlane
                      : pooling_ == Pooling::kMax           ? &PoolKernel::FindMax
                                                            : &PoolKernel::Average;
    context.threads->ForRanges(context.outputs[0].size(), kGrain / (window.taps() + 1),
                               [&](int64_t begin, int64_t end, int /*worker*/) {
                                 for (int64_t i = begin; i < end; ++i) {
                                   (this->*pool)(context, window, i);
                                 }
                               });
    return absl::OkStatus();
  }

 private:
  enum class Method { kPlain, kVectors, kRows, kWholePlanes };
  struct Params {
    Window window;
    Method method;
  };

  // For integers: the row of outputs that starts at number `first`, a row of inputs at a time.
  void FindMaxima(const ComputeContext& context, const Window& window, int64_t first) const {
    const auto [depth, height, width] = window.axes;
    const T* x = context.inputs[0].as<T>() + first / window.output_size() * window.input_size();
    T* const y = context.outputs[0].as<T>() + first;
    const auto position = window.Coordinates(first % window.output_size());
    const IndexRange slices = depth.TapsInside(position[0]);
    const IndexRange rows = height.TapsInside(position[1]);
    const IndexRange columns = {width.TapsInside(width.output - 1).begin, width.TapsInside(0).end};
    std::fill_n(y, width.output, hwy::LowestValue<T>());
    for (int64_t k = columns.begin; k < columns.end; ++k) {
      const IndexRange outputs = width.OutputsInside(k);
      for (int64_t i = slices.begin; i < slices.end; ++i) {
        for (int64_t j = rows.begin; j < rows.end; ++j) {
          const T* row =
              x + (depth.InputAt(position[0], i) * height.input + height.InputAt(position[1], j)) *
                      width.input;
          for (int64_t o = outputs.begin; o < outputs.end; ++o) {
            y[o] = std::max(y[o], row[width.InputAt(o, k)]);
          }
        }
      }
    }
  }

  // These three each compute output number `i`.

  void PoolPlane(const ComputeContext& context, const Window& window, int64_t i) const {
    const int64_t size = window.input_size();
    const std::span<const float> plane(context.inputs[0].as<float>() + i * size, size);
    context.outputs[0].as<float>()[i] =
        pooling_ == Pooling::kMax ? routines_.plane_max(plane) : routines_.plane_average(plane);
  }

  void FindMax(const ComputeContext& context, const Window& window, int64_t i) const {
    const int64_t plane = i / window.output_size() * window.input_size();
    const T* x = context.inputs[0].as<T>() + plane;
    double best = std::is_integral_v<T> ? hwy::ConvertScalarTo<double>(hwy::LowestValue<T>())
                                        : -std::numeric_limits<double>::infinity();
    int64_t found = -1;
    window.ForEachTapInside(i % window.output_size(), [&](int64_t /*tap*/, int64_t input) {
      const auto value = hwy::ConvertScalarTo<double>(x[input]);
      if (found < 0 || value > best || std::isnan(value)) {
        best = value;
        found = input;
      }
    });
    context.outputs[0].as<T>()[i] = hwy::ConvertScalarTo<T>(best);
    if (!context.outputs.has(1)) return;
    if (found >= 0) {
      found = plane + (op_->column_major_indices() ? ColumnMajorOffset(window, found) : found);
    }
    context.outputs[1].as<int64_t>()[i] = found;
  }

  void Average(const ComputeContext& context, const Window& window, int64_t i) const {
    const int64_t output = i % window.output_size();
    const T* x = context.inputs[0].as<T>() + i / window.output_size() * window.input_size();
    double sum = 0;
    window.ForEachTapInside(output, [&](int64_t /*tap*/, int64_t input) {
      sum += hwy::ConvertScalarTo<double>(x[input]);
    });
    const bool count_pads = op_ != nullptr && op_->count_include_pad();
    const int64_t count =
        pooling_ == Pooling::kSum
            ? 1
            : CountTapsInside(count_pads ? WithPaddingInside(window) : window, output);
    context.outputs[0].as<T>()[i] = hwy::ConvertScalarTo<T>(sum / std::max<int64_t>(count, 1));
  }

  Pooling pooling_;
  const PoolOp* op_;
  const WindowRoutines& routines_;
};

template <typename Types>
KernelOr MakePoolKernel(const KernelInfo& info, Pooling pooling, const PoolOp* op) {
  return Dispatch(Types(), info.input_type(0),
                  [&]<typename T>() { return NewKernel<PoolKernel<T>>(pooling, op); });
}

template <typename Types>
KernelOr MakePool(const KernelInfo& info) {
  const auto& op = info.op_as<PoolOp>();
  return MakePoolKernel<Types>(info, op.pooling(), &op);
}

KernelOr MakeGlobalPool(const KernelInfo& info) {
  return MakePoolKernel<FloatTypes>(info, info.op_as<GlobalPoolOp>().pooling(), nullptr);
}

}  // namespace

std::span<const KernelRow> PoolKernels() {
  static constexpr KernelRow kRows[] = {
      {"AveragePool", MakePool<FloatTypes>},
      {"GlobalAveragePool", MakeGlobalPool},
      {"GlobalMaxPool", MakeGlobalPool},
      {"MaxPool", MakePool<TypeList<float, double, Float16, BFloat16, int8_t, uint8_t>>},
      {"tenon.SumPool", MakePool<FloatTypes>},
  };
  return kRows;
}

}  // namespace tenon::cpu
