#include "core/providers/cuda/arithmetic.h"

#include <vector>

#include "core/ops/arithmetic.h"
#include "core/providers/cuda/cast.h"
#include "core/providers/cuda/kernels.h"
#include "core/providers/cuda/prepare.h"
#include "core/providers/cuda/stream_context.h"

namespace tenon::cuda {
namespace {

// Folds two or more inputs from the left, with a launch for each but the first.
class BinaryKernel final : public Kernel {
 public:
  explicit BinaryKernel(BinaryFunction function)
      : Kernel({.strided_inputs = InputSet::All()}), function_(function) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& y = context.outputs[0];
    auto& walks = context.params<std::vector<Walk<3>>>();
    walks.resize(context.inputs.size() - 1);
    for (int i = 1; i < context.inputs.size(); ++i) {
      walks[i - 1] = BroadcastWalk(y, i == 1 ? context.inputs[0] : y, context.inputs[i]);
    }
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& walks = context.params<std::vector<Walk<3>>>();
    const Args inputs = context.inputs;
    void* y = context.outputs[0].data;
    for (int i = 1; i < inputs.size(); ++i) {
      TENON_RETURN_IF_ERROR(
          LaunchStatus(LaunchBinary(StreamOf(context).stream, function_, inputs[0].type,
                                    walks[i - 1], y, i == 1 ? inputs[0].data : y, inputs[i].data)));
    }
    return absl::OkStatus();
  }

 private:
  BinaryFunction function_;
};

KernelOr MakeBinary(const KernelInfo& info) {
  const DataType type = info.input_type(0);
  if (!IsNumber(type) && type != DataType::kBool) return NoKernelFor(type);
  if (!info.has_input(1)) return NotImplemented("no kernel for a single input");
  return NewKernel<BinaryKernel>(info.op_as<BinaryOp>().function());
}

// A float to the power of another type, which is first cast into scratch.
class MixedPowKernel final : public Kernel {
 public:
  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor exponent = Tensor::Dense(DataType::kFloat32, context.inputs[1].shape);
    context.params<Params>() = {BroadcastWalk(exponent, context.inputs[1]),
                                BroadcastWalk(context.outputs[0], context.inputs[0], exponent)};
    context.scratch_bytes = exponent.byte_size();
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const auto& params = context.params<Params>();
    cudaStream_t stream = StreamOf(context).stream;
    const Tensor& exponent = context.inputs[1];
    TENON_RETURN_IF_ERROR(LaunchStatus(LaunchCast(stream, params.cast, DataType::kFloat32,
                                                  context.scratch, exponent.type, exponent.data)));
    return LaunchStatus(LaunchBinary(stream, BinaryFunction::kPow, DataType::kFloat32, params.power,
                                     context.outputs[0].data, context.inputs[0].data,
                                     context.scratch));
  }

 private:
  struct Params {
    Walk<2> cast;
    Walk<3> power;
  };
};

KernelOr MakePow(const KernelInfo& info) {
  const DataType base = info.input_type(0);
  const DataType exponent = info.input_type(1);
  if (IsFloat(base) && exponent == base) return MakeBinary(info);
  if (base == DataType::kFloat32 && IsNumber(exponent)) return NewKernel<MixedPowKernel>();
  return NotImplemented("no kernel for ", base, " to the power of ", exponent);
}

class WhereKernel final : public Kernel {
 public:
  WhereKernel() : Kernel({.strided_inputs = InputSet::All()}) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Args inputs = context.inputs;
    context.params<Walk<4>>() = BroadcastWalk(context.outputs[0], inputs[0], inputs[1], inputs[2]);
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const Args inputs = context.inputs;
    const Tensor& y = context.outputs[0];
    return LaunchStatus(LaunchWhere(StreamOf(context).stream, y.element_bytes(),
                                    context.params<Walk<4>>(), y.data, inputs[0].data,
                                    inputs[1].data, inputs[2].data));
  }
};

}  // namespace

std::span<const KernelRow> ArithmeticKernels() {
  static constexpr KernelRow kRows[] = {
      {"Add", MakeBinary},   {"And", MakeBinary},         {"Div", MakeBinary},
      {"Equal", MakeBinary}, {"Greater", MakeBinary},     {"GreaterOrEqual", MakeBinary},
      {"Less", MakeBinary},  {"LessOrEqual", MakeBinary}, {"Max", MakeBinary},
      {"Min", MakeBinary},   {"Mod", MakeBinary},         {"Mul", MakeBinary},
      {"Or", MakeBinary},    {"PRelu", MakeBinary},       {"Pow", MakePow},
      {"Sub", MakeBinary},   {"Sum", MakeBinary},         {"Where", MakeForAnyType<WhereKernel>},
      {"Xor", MakeBinary},
  };
  return kRows;
}

}  // namespace tenon::cuda
