#include "core/providers/cpu/cpu_provider.h"

#include "core/providers/cpu/custom.h"
#include "core/providers/cpu/kernels.h"

namespace tenon {
namespace cpu {
namespace {

class Cpu final : public Provider {
 public:
  std::string_view name() const override { return "cpu"; }

  KernelOr MakeKernel(const KernelInfo& info) const override {
    return IsCustom(info.op) ? MakeCustomKernel(info) : kernels_.Make(info);
  }

 private:
  KernelTable kernels_ = {
      ActivationKernels(),   ArithmeticKernels(),    AttentionKernels(), CastKernels(),
      ChannelsLastKernels(), ClassicalKernels(),     ConvKernels(),      FoldKernels(),
      GenerateKernels(),     GuardKernels(),         IndexingKernels(),  LayoutKernels(),
      MatmulKernels(),       NormalizationKernels(), PoolKernels(),      QuantizedKernels(),
      RandomKernels(),       RecurrentKernels(),     ReduceKernels(),    ReshapeKernels(),
      ResizeKernels(),       RotaryKernels(),        SamplingKernels(),  SelectionKernels(),
      SequenceKernels(),     SignalKernels(),        TextKernels()};
};

}  // namespace
}  // namespace cpu

const Provider& CpuProvider() {
  static const auto* const provider = new cpu::Cpu;
  return *provider;
}

}  // namespace tenon
