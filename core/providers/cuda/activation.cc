#include "core/providers/cuda/activation.h"

#include <cmath>

#include "core/ops/activation.h"
#include "core/ops/gate.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

class UnaryKernel final : public MappingKernel {
 public:
  explicit UnaryKernel(const Unary& unary) : unary_(unary) {}

  absl::Status Compute(const ComputeContext& context) const override {
    return LaunchStatus(LaunchUnary(StreamOf(context).stream, unary_, context.params<Walk<2>>(),
                                    context.outputs[0].data, context.inputs[0].data));
  }

 private:
  Unary unary_;
};

KernelOr MakeUnary(const KernelInfo& info) {
  const auto& op = info.op_as<UnaryOp>();
  const DataType type = info.input_type(0);
  // The operator has refused the other functions of floats for integers and bool.
  const bool served = op.function() == UnaryFunction::kErf
                          ? IsFloat(type)
                          : IsNumber(type) || type == DataType::kBool;
  if (!served) return NoKernelFor(type);
  return NewKernel<UnaryKernel>(Unary{op.function(), type, op.alpha(), op.beta()});
}

class ClipKernel final : public MappingKernel {
 public:
  explicit ClipKernel(const ClipOp& op) : op_(op) {}

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    return LaunchStatus(LaunchClip(StreamOf(context).stream, inputs[0].type,
                                   context.params<Walk<2>>(), context.outputs[0].data,
                                   inputs[0].data, {DataOrNull(inputs, 1), op_.low()},
                                   {DataOrNull(inputs, 2), op_.high()}));
  }

 private:
  const ClipOp& op_;
};

KernelOr MakeClip(const KernelInfo& info) {
  const auto& op = info.op_as<ClipOp>();
  const DataType type = info.input_type(0);
  const bool has_float_bounds = std::isfinite(op.low()) || std::isfinite(op.high());
  if (!(has_float_bounds ? IsFloat(type) : IsNumber(type))) return NoKernelFor(type);
  return NewKernel<ClipKernel>(op);
}

class GateKernel final : public Kernel {
 public:
  explicit GateKernel(const GateOp& op) : Kernel({.strided_inputs = {0, 1}}), op_(op) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Args inputs = context.inputs;
    context.params<Walk<3>>() =
        BroadcastWalk(context.outputs[0], inputs[0], inputs[inputs.has(1) ? 1 : 0]);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    return LaunchStatus(LaunchGate(StreamOf(context).stream, op_.function(), inputs[0].type,
                                   context.params<Walk<3>>(), context.outputs[0].data,
                                   inputs[0].data, DataOrNull(inputs, 1), op_.constant()));
  }

 private:
  const GateOp& op_;
};

}  // namespace

std::span<const KernelRow> ActivationKernels() {
  constexpr auto kMakeGate = MakeForAnyType<GateKernel, GateOp>;
  static constexpr KernelRow kRows[] = {
      {"Abs", MakeUnary},
      {"Ceil", MakeUnary},
      {"Clip", MakeClip},
      {"Cos", MakeUnary},
      {"Elu", MakeUnary},
      {"Erf", MakeUnary},
      {"Exp", MakeUnary},
      {"Floor", MakeUnary},
      {"Gelu", MakeUnary},
      {"HardSigmoid", MakeUnary},
      {"HardSwish", MakeUnary},
      {"IsInf", MakeUnary},
      {"IsNaN", MakeUnary},
      {"LeakyRelu", MakeUnary},
      {"Log", MakeUnary},
      {"Neg", MakeUnary},
      {"Not", MakeUnary},
      {"Reciprocal", MakeUnary},
      {"Relu", MakeUnary},
      {"Round", MakeUnary},
      {"Selu", MakeUnary},
      {"Sigmoid", MakeUnary},
      {"Sign", MakeUnary},
      {"Sin", MakeUnary},
      {"Softplus", MakeUnary},
      {"Sqrt", MakeUnary},
      {"Tanh", MakeUnary},
      {"com.microsoft.BiasGelu", kMakeGate},
      {"com.microsoft.FastGelu", kMakeGate},
      {"com.microsoft.Gelu", MakeUnary},
      {"com.microsoft.QuickGelu", kMakeGate},
      {"tenon.GatedSilu", kMakeGate},
  };
  return kRows;
}

}  // namespace tenon::cuda
