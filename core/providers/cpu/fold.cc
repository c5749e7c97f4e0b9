#include "core/ops/fold.h"

#include <algorithm>

#include "core/common/loop_nest.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"

namespace tenon::cpu {
namespace {

class FoldKernel final : public OpKernel<FoldOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<Window>(), op().Geometry(context.inputs));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    constexpr int64_t kGrain = 1 << 15;
    const auto& window = context.params<Window>();
    const Tensor& output = context.outputs[0];
    const int64_t plane_columns = window.taps() * window.output_size();
    const auto fold = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t plane = begin; plane < end; ++plane) {
        float* const image = output.as<float>() + plane * window.input_size();
        const bool biased = context.inputs.has(FoldOp::kBias);
        std::fill_n(
            image, window.input_size(),
            biased ? context.inputs[FoldOp::kBias].as<float>()[plane % output.shape[1]] : 0);
        for (int64_t tap = 0; plane_columns > 0 && tap < window.taps(); ++tap) {
          AddTap(window, tap,
                 context.inputs[0].as<float>() + plane * plane_columns + tap * window.output_size(),
                 image);
        }
      }
    };
    context.threads->ForRanges(output.shape[0] * output.shape[1], kGrain / (plane_columns + 1),
                               fold);
    return absl::OkStatus();
  }

 private:
  static void AddTap(const Window& window, int64_t tap, const float* values, float* image) {
    const auto& [depth, height, width] = window.axes;
    const int64_t i = tap / width.kernel / height.kernel;
    const int64_t j = tap / width.kernel % height.kernel;
    const int64_t k = tap % width.kernel;
    const IndexRange slices = depth.OutputsInside(i);
    const IndexRange rows = height.OutputsInside(j);
    const IndexRange columns = width.OutputsInside(k);
    for (int64_t z = slices.begin; z < slices.end; ++z) {
      for (int64_t y = rows.begin; y < rows.end; ++y) {
        const float* const from = values + (z * height.output + y) * width.output;
        float* const to =
            image + (depth.InputAt(z, i) * height.input + height.InputAt(y, j)) * width.input;
        for (int64_t x = columns.begin; x < columns.end; ++x) to[width.InputAt(x, k)] += from[x];
      }
    }
  }
};

class MaxUnpoolKernel final : public OpKernel<MaxUnpoolOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(const Dims implied, op().ImpliedShape(context.inputs[0].shape));
    context.params<LoopNest<1>>() = {implied, {context.outputs[0].strides}};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& places = context.params<LoopNest<1>>();
    auto* const output = context.outputs[0].as<float>();
    std::fill_n(output, context.outputs[0].size(), 0.0F);
    for (int64_t i = 0, size = context.inputs[0].size(); i < size; ++i) {
      const int64_t index = context.inputs[1].as<int64_t>()[i];
      if (index < 0 || index >= places.size()) {
        return InvalidArgument("index ", index, " is outside the ", places.size(),
                               " elements of the result");
      }
      output[places.OffsetsAt(index)[0]] = context.inputs[0].as<float>()[i];
    }
    return absl::OkStatus();
  }
};

}  // namespace

std::span<const KernelRow> FoldKernels() {
  static constexpr KernelRow kRows[] = {
      {"Col2Im", MakeOpKernel<FoldKernel>},
      {"MaxUnpool", MakeOpKernel<MaxUnpoolKernel>},
      {"tenon.FoldTransposed", MakeOpKernel<FoldKernel>},
  };
  return kRows;
}

}  // namespace tenon::cpu
