#include "core/ops/channels_last.h"

#include <algorithm>
#include <optional>
#include <variant>

#include "core/providers/cpu/channels_last_simd.h"
#include "core/providers/cpu/gemm.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/op_kernel.h"
#include "core/providers/cpu/winograd.h"

namespace tenon::cpu {
namespace {

// Taps of single channels that are worth handing to a thread.
constexpr int64_t kGrain = 1 << 17;
// The result of a convolution is pooled in bands of about this size, while they are in cache.
constexpr int64_t kBandBytes = 1 << 20;

void ForImageRows(ThreadPool& threads, const ImageRows& all,
                  absl::FunctionRef<void(const ImageRows&)> body) {
  const int64_t grain = kGrain / all.channels / all.window.taps() / all.window.axes[2].output;
  threads.ForRanges(all.rows.size(), grain, [&](int64_t begin, int64_t end, int /*worker*/) {
    ImageRows part = all;
    part.rows = {all.rows.begin + begin, all.rows.begin + end};
    body(part);
  });
}

// Copies part of the matrix that has a row for each output, and a column for each tap and channel.
void GatherPatches(const ImageConv& conv, int64_t channels, IndexRange outputs, IndexRange depth,
                   float* patches) {
  const auto& [unused, height, width] = conv.window.axes;
  // The taps of a row of the window lie end to end in the input, unless they are dilated.
  const int64_t run_size = (width.dilation == 1 ? width.kernel : 1) * channels;
  const int64_t row_size = width.input * channels;
  for (int64_t k = depth.begin; k < depth.end;) {
    const int64_t skipped = k % run_size;
    const int64_t count = std::min(run_size - skipped, depth.end - k);
    const int64_t tap = (k - skipped) / channels;
    const int64_t tap_y = tap / width.kernel;
    const int64_t tap_x = tap % width.kernel;
    for (int64_t output = outputs.begin; output < outputs.end;) {
      const int64_t line = output / width.output;
      const int64_t y = height.InputAt(line % height.output, tap_y);
      const int64_t row = y < 0 || y >= height.input ? -1 : line / height.output * height.input + y;
      for (int64_t x = output % width.output; x < width.output && output < outputs.end;
           ++x, ++output) {
        float* const to = patches + (output - outputs.begin) * depth.size() + (k - depth.begin);
        const int64_t first =
            std::clamp(width.InputAt(x, tap_x), -width.kernel, width.input) * channels + skipped;
        const int64_t begin = std::clamp<int64_t>(-first, 0, count);
        const int64_t end = row < 0 ? begin : std::clamp(row_size - first, begin, count);
        if (end - begin < count) std::fill_n(to, count, 0.0F);
        if (begin == end) continue;
        std::copy_n(conv.input + (row * row_size + first + begin), end - begin, to + begin);
      }
    }
    k += count;
  }
}

// A dense convolution is one product: patches [outputs, taps * channels] times filters. The patches
// exist only as the block that a thread has just gathered. Most 3x3 convolutions take Winograd's
// shorter way to that result, and a depthwise one slides its windows directly.
class ConvKernel final : public OpKernel<ChannelsLastConvOp> {
 public:
  ConvKernel(const KernelInfo& info, const Constant& filters)
      : OpKernel(info, {.packed_inputs = {1}}),
        rectify_(op().conv().activation() == FusedActivation::kRelu) {
    const Dims& shape = filters.shape();
    const int64_t width = op().conv().groups() > 1 ? shape[0] : gemm_.panel_width;
    filters_ = PackWeights(gemm_, filters,
                           {.count = 1,
                            .rows = shape.Product(1, 4),
                            .columns = shape[0],
                            .width = width,
                            .taps = shape[1] > 1 ? shape.Product(2, 4) : 1},
                           /*transposed=*/true, info.weights);
  }

  absl::Status Prepare(PrepareContext& context) const override {
    auto& p = context.params<Params>();
    TENON_ASSIGN_OR_RETURN(p.layers, op().Geometry(context.inputs));
    p.part = p.layers.conv;
    p.band_bytes = 0;
    if (p.layers.pool) PlanBands(p);

    const ConvGeometry& part = p.part;
    size_t method_bytes = 0;
    if (part.groups > 1) {
      p.method = Depthwise();
    } else if (context.inputs[0].size() > 0 && Winograd::Suits(part)) {
      method_bytes = p.method.emplace<Winograd>(gemm_, transforms_, part, rectify_, context.threads)
                         .scratch_bytes();
    } else {
      const GemmShape shape = {.m = part.batch * part.window.output_size(),
                               .n = part.filters,
                               .k = part.window.taps() * part.channels};
      const GemmOptions options = {.weights = Weights::kB,
                                   .activation = op().conv().activation(),
                                   .gathers_a = GathersPatches(p)};
      method_bytes = p.method.emplace<Gemm>(gemm_, shape, options, context.threads).scratch_bytes();
    }
    context.scratch_bytes = p.band_bytes + method_bytes;
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& p = context.params<Params>();
    const auto optional = [&](int i) {
      return context.inputs.has(i) ? context.inputs[i].as<const float>() : nullptr;
    };
    const ImageConv conv = {.window = p.part.window,
                            .input = context.inputs[0].as<float>(),
                            .filters = filters_->as<float>(),
                            .bias = optional(2),
                            .residual = optional(3),
                            .output = context.outputs[0].as<float>()};
    if (!p.layers.pool) {
      Convolve(context, conv);
      return absl::OkStatus();
    }
    for (int64_t image = 0; image < p.layers.conv.batch; ++image) {
      const int64_t rows = p.layers.pool->axes[1].output;
      for (int64_t row = 0; row < rows; row += p.pooled_rows) {
        ConvolveAndPool(context, conv, image, {row, std::min(row + p.pooled_rows, rows)});
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Depthwise {};
  struct Params {
    ChannelsLastConvOp::Layers layers;
    ConvGeometry part;  // What the method is scheduled for: the whole, or one band.
    std::variant<Depthwise, Gemm, Winograd> method;
    int64_t pooled_rows;  // That come of one band.
    size_t band_bytes;    // At the start of the scratch.
  };

  // The patches of a pointwise convolution are its input.
  static bool GathersPatches(const Params& p) {
    return p.layers.pool || !std::ranges::all_of(p.part.window.axes, &WindowAxis::is_identity);
  }

  // All bands are of one height, so that one schedule serves them.
  static void PlanBands(Params& p) {
    const WindowAxis& pool = p.layers.pool->axes[1];
    WindowAxis& height = p.part.window.axes[1];
    const int64_t row_bytes =
        p.part.window.axes[2].output * p.part.groups * p.part.filters * int64_t{sizeof(float)};
    const int64_t most = std::max<int64_t>(kBandBytes / row_bytes / pool.stride, 1);
    p.pooled_rows = DivideRoundingUp(pool.output, DivideRoundingUp(pool.output, most));
    height.output = std::min(
        height.output, (p.pooled_rows - 1) * pool.stride + (pool.kernel - 1) * pool.dilation + 1);
    p.part.batch = 1;
    p.band_bytes = RoundUp(height.output * row_bytes, kHostAlignment);
  }

  void Convolve(const ComputeContext& context, const ImageConv& conv) const {
    const auto& p = context.params<Params>();
    std::byte* const scratch = context.scratch + p.band_bytes;
    if (const auto* winograd = std::get_if<Winograd>(&p.method)) {
      winograd->Run(*context.threads, scratch, conv);
    } else if (const auto* gemm = std::get_if<Gemm>(&p.method)) {
      const auto product = [&](int64_t /*index*/) {
        return Product{.a = {conv.input, p.part.channels, 1},
                       .b = {conv.filters},
                       .bias = {conv.bias, 0, 1},
                       .c = conv.output,
                       .residual = conv.residual};
      };
      const auto gather = [&](int64_t /*index*/, IndexRange outputs, IndexRange depth, float* to) {
        GatherPatches(conv, p.part.channels, outputs, depth, to);
      };
      const Gemm::Packer packer = gather;
      gemm->Run(*context.threads, scratch, product, GathersPatches(p) ? &packer : nullptr);
    } else {
      const IndexRange rows = {0, p.part.batch * conv.window.axes[1].output};
      ForImageRows(*context.threads, {conv.window, p.part.groups, conv.input, conv.output, rows},
                   [&](const ImageRows& part) {
                     windows_.depthwise(part, conv.filters, conv.bias, rectify_);
                   });
    }
  }

  // Less padding moves a window down, as if the band's first row were the image's.
  void ConvolveAndPool(const ComputeContext& context, const ImageConv& whole, int64_t image,
                       IndexRange rows) const {
    const auto& p = context.params<Params>();
    const ConvGeometry& conv = p.layers.conv;
    Window band = p.part.window;
    Window pool = *p.layers.pool;
    const int64_t top = std::clamp<int64_t>(pool.axes[1].InputAt(rows.begin, 0), 0,
                                            pool.axes[1].input - band.axes[1].output);
    band.axes[1].pad_begin -= top * band.axes[1].stride;
    pool.axes[1].pad_begin += top;
    pool.axes[1].input = band.axes[1].output;

    auto* const convolved = reinterpret_cast<float*>(context.scratch);
    const int64_t filters = conv.groups * conv.filters;
    Convolve(context,
             {.window = band,
              .input = whole.input + image * band.input_size() * conv.groups * conv.channels,
              .filters = whole.filters,
              .bias = whole.bias,
              .output = convolved});
    float* const output = whole.output + image * pool.output_size() * filters;
    ForImageRows(*context.threads, {pool, filters, convolved, output, rows}, windows_.max_pool);
  }

  const GemmRoutines& gemm_ = ChooseGemmRoutines();
  const WinogradRoutines& transforms_ = ChooseWinogradRoutines();
  const ChannelsLastRoutines& windows_ = ChooseChannelsLastRoutines();
  bool rectify_;
  const Weight* filters_;
};

KernelOr MakeConv(const KernelInfo& info) {
  const Constant* filters = info.constant(1);
  const int64_t groups = info.op_as<ChannelsLastConvOp>().conv().groups();
  if (filters == nullptr || filters->shape().size() != 4 || filters->size() == 0 ||
      (groups > 1 && filters->shape().Slice(0, 2) != Dims{groups, 1})) {
    return NotImplemented("the filters must be constant, of four axes, and dense or depthwise");
  }
  return NewKernel<ConvKernel>(info, *filters);
}

class PoolKernel final : public OpKernel<ChannelsLastPoolOp> {
 public:
  using OpKernel::OpKernel;

  absl::Status Prepare(PrepareContext& context) const override {
    TENON_ASSIGN_OR_RETURN(context.params<Window>(), op().Geometry(context.inputs[0].shape));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& y = context.outputs[0];
    const ImageRows all = {context.params<Window>(), y.shape[3], context.inputs[0].as<float>(),
                           y.as<float>(), IndexRange{0, y.shape.Product(0, 2)}};
    ForImageRows(*context.threads, all, [&](const ImageRows& part) {
      if (op().pool().pooling() == Pooling::kMax) return windows_.max_pool(part);
      windows_.average_pool(part, op().pool().count_include_pad());
    });
    return absl::OkStatus();
  }

 private:
  const ChannelsLastRoutines& windows_ = ChooseChannelsLastRoutines();
};

}  // namespace

std::span<const KernelRow> ChannelsLastKernels() {
  static constexpr KernelRow kRows[] = {
      {"tenon.ChannelsLastAveragePool", MakeOpKernel<PoolKernel>},
      {"tenon.ChannelsLastConv", MakeConv},
      {"tenon.ChannelsLastConvMaxPool", MakeConv},
      {"tenon.ChannelsLastMaxPool", MakeOpKernel<PoolKernel>},
  };
  return kRows;
}

}  // namespace tenon::cpu
