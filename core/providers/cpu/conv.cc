#include "core/ops/conv.h"

#include <algorithm>
#include <optional>

#include "core/common/dispatch.h"
#include "core/providers/cpu/gemm.h"
#include "core/providers/cpu/in_float.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/plane_blocks.h"
#include "core/providers/cpu/window_simd.h"

namespace tenon::cpu {
namespace {

struct ConvOperands {
  std::span<const float> input;
  const float* filters;
  const float* bias;      // Optional.
  const float* residual;  // Optional. May be the output.
  float* output;
};

template <typename T>
const T* BiasOf(Args inputs) {
  return inputs.has(2) ? inputs[2].as<T>() : nullptr;
}

// Each group of each image is a product: filters [filters, channels * taps] times patches
// [channels * taps, outputs], which is that part of an NCHW output as it stands. The patches exist
// only as the block that a thread has just packed.
//
// A depthwise convolution would fill one row of each tile, so it slides its windows directly.
class FloatConvKernel : public Kernel {
 public:
  FloatConvKernel(const ConvOp& op, const Weight* packed_filters)
      : Kernel(packed_filters ? KernelTraits{.packed_inputs = {1}} : KernelTraits()),
        op_(op),
        packed_filters_(packed_filters) {}

  static bool IsDepthwise(const Dims& weights, int64_t groups) {
    return groups > 1 && weights[0] == groups && weights[1] == 1;
  }

  absl::Status Prepare(PrepareContext& context) const override {
    auto& [conv, gemm] = context.params<Params>();
    TENON_ASSIGN_OR_RETURN(conv, op_.Geometry(context.inputs));
    if (!FitsWindowRoutines(conv.window)) {
      return NotImplemented("a channel of input ", context.inputs[0].shape,
                            " with its padding is over the limit of 2^31 elements");
    }
    // Padding alone can give an empty input some outputs. They are just the bias.
    const bool empty = context.inputs[0].size() == 0;
    gemm.reset();
    if (!empty && IsDepthwise(context.inputs[1].shape, conv.groups)) return absl::OkStatus();
    const GemmShape shape = {.count = conv.batch * conv.groups,
                             .m = conv.filters,
                             .n = conv.window.output_size(),
                             .k = empty ? 0 : conv.channels * conv.window.taps()};
    const GemmOptions options = {packed_filters_ ? Weights::kA : Weights::kNeither,
                                 op_.activation()};
    context.scratch_bytes =
        gemm.emplace(products_, shape, options, context.threads).scratch_bytes();
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& [conv, gemm] = context.params<Params>();
    const Tensor& x = context.inputs[0];
    const ConvOperands operands = {
        .input = std::span(x.as<const float>(), x.size()),
        .filters = packed_filters_ ? packed_filters_->as<float>() : context.inputs[1].as<float>(),
        .bias = BiasOf<float>(context.inputs),
        .residual = context.inputs.has(3) ? context.inputs[3].as<float>() : nullptr,
        .output = context.outputs[0].as<float>()};
    if (gemm) {
      MultiplyPatches(context, conv, operands, *gemm);
    } else {
      SlideWindows(context, conv, operands);
    }
    return absl::OkStatus();
  }

 private:
  struct Params {
    ConvGeometry conv;
    std::optional<Gemm> gemm;  // Empty if it is depthwise.
  };

  void SlideWindows(const ComputeContext& context, const ConvGeometry& conv,
                    const ConvOperands& operands) const {
    ForEachPlaneBlock(context, conv.window, [&](const PlaneBlock& block) {
      windows_.depthwise(block, conv.groups, operands.filters, operands.bias);
      for (int64_t plane = block.planes.begin; plane < block.planes.end; ++plane) {
        float* outputs = block.output + plane * conv.window.output_size() + block.outputs.begin;
        products_.activate(op_.activation(), outputs, block.outputs.size());
      }
    });
  }

  void MultiplyPatches(const ComputeContext& context, const ConvGeometry& conv,
                       const ConvOperands& operands, const Gemm& gemm) const {
    const Window& window = conv.window;
    const int64_t depth = conv.channels * conv.window.taps();
    const int64_t group_size = depth * RoundUp(conv.filters, packed_filters_ ? kTileRows : 1);
    const int64_t plane_size = window.input_size();

    const auto product = [&](int64_t index) {
      const int64_t group = index % conv.groups;
      const int64_t first_output = index * conv.filters * window.output_size();
      return Product{
          .a = {operands.filters + group * group_size, depth, 1},
          .b = {operands.input.data() + index * conv.channels * plane_size, plane_size, 1},
          .bias = {operands.bias ? operands.bias + group * conv.filters : nullptr, 1, 0},
          .c = operands.output + first_output,
          .residual = operands.residual ? operands.residual + first_output : nullptr};
    };
    const auto pack_patches = [&](int64_t index, IndexRange rows, IndexRange columns, float* to) {
      windows_.pack_patches(window, operands.input, index * conv.channels, rows, columns,
                            products_.panel_width, to);
    };
    // The patches of a pointwise convolution are its input.
    const bool pointwise = std::ranges::all_of(window.axes, &WindowAxis::is_identity);
    const Gemm::Packer packer = pack_patches;
    gemm.Run(*context.threads, context.scratch, product, pointwise ? nullptr : &packer);
  }

  const ConvOp& op_;
  const GemmRoutines& products_ = ChooseGemmRoutines();
  const WindowRoutines& windows_ = ChooseWindowRoutines();
  const Weight* packed_filters_;  // Null if they are not constant, or depthwise.
};

class DoubleConvKernel : public Kernel {
 public:
  explicit DoubleConvKernel(const ConvOp& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<ConvGeometry>(), op_.Geometry(context.inputs));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    constexpr int64_t kProductsPerTask = 1 << 14;
    const auto& conv = context.params<ConvGeometry>();
    auto* y = context.outputs[0].as<double>();
    context.threads->ForRanges(context.outputs[0].size(),
                               kProductsPerTask / (conv.channels * conv.window.taps() + 1),
                               [&](int64_t begin, int64_t end, int /*worker*/) {
                                 for (int64_t i = begin; i < end; ++i)
                                   y[i] = OutputAt(context.inputs, conv, i);
                               });
    return absl::OkStatus();
  }

 private:
  static double OutputAt(Args inputs, const ConvGeometry& conv, int64_t position) {
    const int64_t plane_size = conv.window.input_size();
    const int64_t taps = conv.window.taps();
    const int64_t plane = position / conv.window.output_size();
    const int64_t filter = plane % (conv.groups * conv.filters);
    const double* x = inputs[0].as<double>() + plane / conv.filters * conv.channels * plane_size;
    const double* w = inputs[1].as<double>() + filter * conv.channels * taps;
    const auto* bias = BiasOf<double>(inputs);

    double sum = bias ? bias[filter] : 0;
    if (conv.channels > 0) {
      conv.window.ForEachTapInside(position % conv.window.output_size(),
                                   [&](int64_t tap, int64_t input) {
                                     for (int64_t c = 0; c < conv.channels; ++c) {
                                       sum += x[c * plane_size + input] * w[c * taps + tap];
                                     }
                                   });
    }
    return sum;
  }

  const ConvOp& op_;
};

KernelOr MakeConv(const KernelInfo& info) {
  const auto& op = info.op_as<ConvOp>();
  const DataType type = info.input_type(0);
  if (type == DataType::kFloat16 || type == DataType::kBFloat16) {
    return InFloat(std::make_unique<FloatConvKernel>(op, nullptr), type);
  }
  if (type != DataType::kFloat32) {
    return Dispatch(TypeList<double>(), type,
                    [&]<typename>() { return NewKernel<DoubleConvKernel>(op); });
  }
  const Weight* packed_filters = nullptr;
  // Weights of a wrong shape are left for the shape rule to report.
  if (const Constant* w = info.constant(1);
      w != nullptr && w->shape().size() > 2 && w->shape()[0] % op.groups() == 0 &&
      !FloatConvKernel::IsDepthwise(w->shape(), op.groups())) {
    const PackedShape shape = {.count = op.groups(),
                               .rows = w->shape().Product(1, w->shape().size()),
                               .columns = w->shape()[0] / op.groups(),
                               .width = kTileRows};
    packed_filters =
        PackWeights(ChooseGemmRoutines(), *w, shape, /*transposed=*/true, info.weights);
  }
  return NewKernel<FloatConvKernel>(op, packed_filters);
}

}  // namespace

std::span<const KernelRow> ConvKernels() {
  static constexpr KernelRow kRows[] = {
      {"Conv", MakeConv},
      {"tenon.FusedConv", MakeConv},
  };
  return kRows;
}

}  // namespace tenon::cpu
