// One axis at a time, each from a table of the inputs that make each output.
#include "core/ops/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/common/dispatch.h"
#include "core/ops/axis_split.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/strided_copy.h"

namespace tenon::cpu {
namespace {

struct Tap {
  int64_t index;  // Negative in the first of an output's: it takes the extrapolation value.
  float weight;
};

struct Pass {
  ResizeAxis axis;
  AxisSplit input;
  double stretch;  // Of the filter.
  int64_t taps;
};

// Outputs [begin, end), counted over the outer axes and this one.
struct Rows {
  const Pass& pass;
  const Tap* table;
  const void* from;
  void* to;
  const void* fill;
  int64_t begin;
  int64_t end;
};

// `kTaps` is the pass's count of taps, or 0 for any. With one, nothing is weighed.
template <typename T, int64_t kTaps>
[[gnu::always_inline]] inline void ResizeRow(const Tap* taps, int64_t count, const T* from,
                                             int64_t inner, T* __restrict to) {
  const auto source = [&](int64_t k) { return from + taps[k].index * inner; };
  if constexpr (kTaps == 1) {
    std::copy_n(source(0), inner, to);
  } else {
    // Taps come in pairs.
    for (int64_t k = 0; k < (kTaps > 0 ? kTaps : count); k += 2) {
      const T* const a = source(k);
      const T* const b = source(k + 1);
      const float of_a = taps[k].weight;
      const float of_b = taps[k + 1].weight;
      for (int64_t i = 0; i < inner; ++i) to[i] = (k > 0 ? to[i] : 0) + of_a * a[i] + of_b * b[i];
    }
  }
}

template <typename T, int64_t kTaps>
void ResizeRows(const Rows& rows) {
  const ResizeAxis& axis = rows.pass.axis;
  const int64_t count = rows.pass.taps;
  const T fill = *static_cast<const T*>(rows.fill);
  const auto resize = [&](auto inner) {
    for (int64_t row = rows.begin; row < rows.end;) {
      const T* const from =
          static_cast<const T*>(rows.from) + row / axis.output * axis.input * inner;
      const Tap* taps = rows.table + row % axis.output * count;
      for (const int64_t end = std::min(RoundUp(row + 1, axis.output), rows.end); row < end;
           ++row, taps += count) {
        T* const to = static_cast<T*>(rows.to) + row * inner;
        if (taps[0].index < 0) {
          std::fill_n(to, +inner, fill);
        } else {
          ResizeRow<T, kTaps>(taps, count, from, inner, to);
        }
      }
    }
  };
  // Along the last axis, a row is one element and needs no loop.
  rows.pass.input.inner == 1 ? resize(std::integral_constant<int64_t, 1>())
                             : resize(rows.pass.input.inner);
}

void WeighRows(const Rows& rows) {
  rows.pass.taps == 2 ? ResizeRows<float, 2>(rows) : ResizeRows<float, 0>(rows);
}

class ResizeKernel final : public OpKernel<ResizeOp> {
 public:
  using Loop = void (*)(const Rows& rows);

  ResizeKernel(const KernelInfo& info, Loop loop) : OpKernel(info), loop_(loop) {
    Converter(DataType::kFloat32, info.input_type(0))
        .Copy(&op().extrapolation_value, 0, 1, fill_, 0, 1);
  }

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const ResizeAxes axes, op().Geometry(context.inputs));
    Schedule& schedule = context.params<Schedule>() = {};
    Dims shape = context.inputs[0].shape;
    int64_t table_bytes = 0;
    // Shrinking comes first, and the last axis, whose loop is the slowest, is done while all is
    // small.
    for (const bool grows : {false, true}) {
      for (int i = 0; i < shape.size(); ++i) {
        const int index = grows ? shape.size() - 1 - i : i;
        const ResizeAxis& axis = axes[index];
        if (!axis.changes() || (axis.output > axis.input) != grows) continue;
        if (schedule.count > 0) {
          int64_t& bytes = schedule.buffer_bytes[(schedule.count - 1) % 2];
          bytes = std::max(
              bytes, RoundUp(shape.Product() * context.inputs[0].element_bytes(), kHostAlignment));
        }
        const double stretch = op().antialias ? std::max(axis.from / axis.to, 1.0) : 1;
        const int64_t taps =
            op().mode == Interpolation::kNearest
                ? 1
                : 2 * static_cast<int64_t>(std::ceil(ReachOf(op().mode) * stretch));
        schedule.passes[schedule.count++] = {axis, AxisSplit::Of(shape, index, index + 1), stretch,
                                             taps};
        table_bytes = std::max<int64_t>(table_bytes, axis.output * taps * sizeof(Tap));
        shape[index] = axis.output;
      }
    }
    context.scratch_bytes = schedule.buffer_bytes[0] + schedule.buffer_bytes[1] + table_bytes;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& schedule = context.params<Schedule>();
    if (schedule.count == 0) CopyDense(context.outputs[0], context.inputs[0], *context.threads);
    const std::array buffers = {context.scratch, context.scratch + schedule.buffer_bytes[0]};
    auto* const table = reinterpret_cast<Tap*>(buffers[1] + schedule.buffer_bytes[1]);
    const void* from = context.inputs[0].data;
    for (int i = 0; i < schedule.count; ++i) {
      const Pass& pass = schedule.passes[i];
      for (int64_t position = 0; position < pass.axis.output; ++position) {
        FillTaps(pass, position, {table + position * pass.taps, static_cast<size_t>(pass.taps)});
      }
      void* const to = i + 1 < schedule.count ? buffers[i % 2] : context.outputs[0].data;
      context.threads->ForRanges(pass.input.outer * pass.axis.output,
                                 kCopyTaskElements / pass.input.inner,
                                 [&](int64_t begin, int64_t end, int /*worker*/) {
                                   loop_({pass, table, from, to, fill_, begin, end});
                                 });
      from = to;
    }
    return absl::OkStatus();
  }

 private:
  struct Schedule {
    std::array<Pass, kMaxRank> passes;
    int count = 0;
    std::array<int64_t, 2> buffer_bytes = {};
  };

  void FillTaps(const Pass& pass, int64_t position, std::span<Tap> taps) const {
    const std::optional<double> source = op().SourceOf(pass.axis, position);
    if (!source) return void(taps[0] = {-1, 0});
    const auto last = static_cast<double>(pass.axis.input - 1);
    const auto inside = [&](double index) {
      return static_cast<int64_t>(std::clamp(index, 0.0, last));
    };
    if (op().mode == Interpolation::kNearest)
      return void(taps[0] = {inside(op().Nearest(pass.axis, *source)), 1});

    double index = std::floor(*source) - static_cast<double>(pass.taps) / 2;
    double sum = 0;
    for (Tap& tap : taps) {
      ++index;
      const bool counts = !op().exclude_outside || (index >= 0 && index <= last);
      const double weight =
          counts ? WeightAt(op().mode, (index - *source) / pass.stretch, op().cubic_coefficient)
                 : 0;
      tap = {inside(index), static_cast<float>(weight)};
      sum += weight;
    }
    for (Tap& tap : taps) tap.weight = static_cast<float>(tap.weight / sum);
  }

  Loop loop_;
  alignas(double) std::byte fill_[sizeof(double)] = {};
};

KernelOr MakeResize(const KernelInfo& info) {
  if (info.op_as<ResizeOp>().mode != Interpolation::kNearest)
    return NewKernel<ResizeKernel>(info, WeighRows);
  return DispatchOnWidth(info.input_type(0), [&]<typename T>() {
    return NewKernel<ResizeKernel>(info, ResizeRows<T, 1>);
  });
}

}  // namespace

std::span<const KernelRow> ResizeKernels() {
  static constexpr KernelRow kRows[] = {{"Resize", MakeResize}, {"Upsample", MakeResize}};
  return kRows;
}

}  // namespace tenon::cpu
