#include "core/providers/cuda/normalization.h"

#include <array>
#include <optional>
#include <utility>

#include "core/ops/normalization.h"
#include "core/ops/sum_normalization.h"
#include "core/providers/cuda/copy.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

class SoftmaxKernel final : public Kernel {
 public:
  explicit SoftmaxKernel(const SoftmaxOp& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    context.params<Walk<1>>() = LineWalk(op_.Split(context.inputs[0].shape));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Tensor& x = context.inputs[0];
    return LaunchStatus(LaunchSoftmax(StreamOf(context).stream, x.type, context.params<Walk<1>>(),
                                      op_.log(), context.outputs[0].data, x.data));
  }

 private:
  const SoftmaxOp& op_;
};

KernelOr MakeSoftmax(const KernelInfo& info) {
  if (!IsFloat(info.input_type(0))) return NoKernelFor(info.input_type(0));
  return NewKernel<SoftmaxKernel>(info.op_as<SoftmaxOp>());
}

class RowNormKernel final : public Kernel {
 public:
  RowNormKernel(const RowNormalizationOp& op, bool centres) : op_(op), centres_(centres) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& x = context.inputs[0];
    const int rank = x.rank();
    const AxisSplit split = op_.Split(x.shape);
    int axis = 0;
    while (x.shape.Product(0, axis) != split.outer) ++axis;

    auto& params = context.params<Params>() = {.walk = {.length = split.length}};
    std::array<Dims, 2> row_strides = {Dims::Filled(axis, 0), Dims::Filled(axis, 0)};
    for (int k = 0; k < 2 && context.inputs.has(k + 1); ++k) {
      Tensor parameter = {x.type, x.shape, op_.ParameterStrides(context.inputs[k + 1].shape, rank)};
      const Walk<1> row = MakeWalk(x.shape.Slice(axis, rank), parameter.strides.Slice(axis, rank));
      params.walk.steps[k] = row.steps[0];
      if (row.rows.count > 1 && row.length > 0) {
        for (int a = 0; a < axis; ++a) parameter.shape[a] = parameter.strides[a] ? x.shape[a] : 1;
        const Tensor spread = Tensor::Dense(x.type, parameter.shape);
        params.spreads[k] = {PlanCopy(spread, parameter), context.scratch_bytes};
        context.scratch_bytes += spread.byte_size();
        parameter.strides = BroadcastStrides(spread.shape, spread.strides, rank);
        params.walk.steps[k] = 1;
      }
      row_strides[k] = parameter.strides.Slice(0, axis);
    }
    params.walk.rows =
        MakeAxes(x.shape.Slice(0, axis), row_strides[0], row_strides[1], Dims::Filled(axis, 0));
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    cudaStream_t stream = StreamOf(context).stream;
    const Args inputs = context.inputs;
    const Args outputs = context.outputs;
    std::array<const void*, 2> parameters = {inputs[1].data, DataOrNull(inputs, 2)};
    for (int k = 0; k < 2; ++k) {
      if (!params.spreads[k]) continue;
      std::byte* to = context.scratch + params.spreads[k]->byte_offset;
      const void* from = std::exchange(parameters[k], to);
      TENON_RETURN_IF_ERROR(LaunchStatus(LaunchCopy(stream, params.spreads[k]->copy, to, from)));
    }
    return LaunchStatus(LaunchRowNorm(
        stream, inputs[0].type, params.walk,
        {.y = outputs[0].data,
         .x = inputs[0].data,
         .centres = centres_,
         .epsilon = op_.epsilon(),
         .scale = parameters[0],
         .bias = parameters[1],
         .mean = centres_ ? static_cast<float*>(DataOrNull(outputs, 1)) : nullptr,
         .inverse_deviation = static_cast<float*>(DataOrNull(outputs, centres_ ? 2 : 1))}));
  }

 private:
  // A scale or bias that repeats along only some of a row's axes has no one stride along the row.
  // That is rare, so it is spread out in scratch, which keeps the usual kernel small.
  struct Spread {
    CopyPlan copy;
    size_t byte_offset;
  };

  struct Params {
    Walk<3> walk;
    std::array<std::optional<Spread>, 2> spreads;
  };

  const RowNormalizationOp& op_;
  bool centres_;
};

template <bool kCentres>
KernelOr MakeRowNorm(const KernelInfo& info) {
  if (!IsFloat(info.input_type(0))) return NoKernelFor(info.input_type(0));
  if (info.input_type(1) != info.input_type(0)) {
    return NotImplemented("no kernel for a scale of another type");
  }
  for (size_t i = 1; i < info.node.outputs.size(); ++i) {
    if (info.node.outputs[i] != kOmitted && info.output_type(i) != DataType::kFloat32) {
      return NotImplemented("no kernel for statistics of ", info.output_type(i));
    }
  }
  return NewKernel<RowNormKernel>(info.op_as<RowNormalizationOp>(), kCentres);
}

class SkipNormKernel final : public Kernel {
 public:
  using enum SkipNormalizationOp::Input;
  using enum SkipNormalizationOp::Output;

  explicit SkipNormKernel(const SkipNormalizationOp& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& x = context.inputs[kInput];
    const Tensor& skip = context.inputs[kSkip];
    const int axis = x.rank() - 1;
    const Dims none = Dims::Filled(axis, 0);
    const Dims skips = BroadcastStrides(skip.shape, skip.strides, x.rank()).Slice(0, axis);
    context.params<Walk<3>>() = {.rows = MakeAxes(x.shape.Slice(0, axis), none, none, skips),
                                 .length = x.shape.back(),
                                 .steps = {1, 1, 1}};
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    const Args outputs = context.outputs;
    return LaunchStatus(LaunchRowNorm(
        StreamOf(context).stream, inputs[kInput].type, context.params<Walk<3>>(),
        {.y = outputs[kResult].data,
         .x = inputs[kInput].data,
         .centres = op_.centres(),
         .epsilon = op_.epsilon(),
         .scale = inputs[kGamma].data,
         .bias = op_.centres() ? DataOrNull(inputs, kBeta) : nullptr,
         .mean = static_cast<float*>(DataOrNull(outputs, kMean)),
         .inverse_deviation = static_cast<float*>(DataOrNull(outputs, kInverseDeviation)),
         .skip = inputs[kSkip].data,
         .skip_bias = DataOrNull(inputs, op_.bias_input()),
         .sum = DataOrNull(outputs, kSum)}));
  }

 private:
  const SkipNormalizationOp& op_;
};

class BatchNormKernel final : public Kernel {
 public:
  explicit BatchNormKernel(const BatchNormalizationOp& op) : op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const AxisSplit split = op_.Split(context.inputs[0].shape);
    const Dims shape = {split.outer, split.length, split.inner};
    context.params<Walk<2>>() = MakeWalk(shape, DenseStrides(shape), Dims{0, 1, 0});
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    return LaunchStatus(LaunchBatchNorm(StreamOf(context).stream, inputs[0].type,
                                        context.params<Walk<2>>(), context.outputs[0].data,
                                        inputs[0].data,
                                        {inputs[1].type, inputs[1].data, inputs[2].data,
                                         inputs[3].data, inputs[4].data, op_.epsilon()}));
  }

 private:
  const BatchNormalizationOp& op_;
};

KernelOr MakeBatchNorm(const KernelInfo& info) {
  const DataType type = info.input_type(0);
  if (!IsFloat(type)) return NoKernelFor(type);
  const DataType parameters = info.input_type(1) == type ? type : DataType::kFloat32;
  for (const int i : {1, 2, 3, 4}) {
    if (info.input_type(i) != parameters) {
      return NotImplemented("no kernel unless the parameters are all float or all ", type);
    }
  }
  return NewKernel<BatchNormKernel>(info.op_as<BatchNormalizationOp>());
}

}  // namespace

std::span<const KernelRow> NormalizationKernels() {
  constexpr auto kMakeSkipNorm = MakeForAnyType<SkipNormKernel, SkipNormalizationOp>;
  static constexpr KernelRow kRows[] = {
      {"BatchNormalization", MakeBatchNorm},
      {"InstanceNormalization", MakeRowNorm<true>},
      {"LayerNormalization", MakeRowNorm<true>},
      {"LogSoftmax", MakeSoftmax},
      {"RMSNormalization", MakeRowNorm<false>},
      {"SimplifiedLayerNormalization", MakeRowNorm<false>},
      {"Softmax", MakeSoftmax},
      {"com.microsoft.SkipLayerNormalization", kMakeSkipNorm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", kMakeSkipNorm},
  };
  return kRows;
}

}  // namespace tenon::cuda
