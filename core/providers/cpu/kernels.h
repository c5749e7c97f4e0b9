// Each family's table of CPU kernels, defined in the file of that name.
#pragma once

#include <span>

#include "core/framework/kernel.h"

namespace tenon::cpu {

std::span<const KernelRow> ActivationKernels();
std::span<const KernelRow> ArithmeticKernels();
std::span<const KernelRow> AttentionKernels();
std::span<const KernelRow> CastKernels();
std::span<const KernelRow> ChannelsLastKernels();
std::span<const KernelRow> ClassicalKernels();
std::span<const KernelRow> ConvKernels();
std::span<const KernelRow> FoldKernels();
std::span<const KernelRow> GenerateKernels();
std::span<const KernelRow> GuardKernels();
std::span<const KernelRow> IndexingKernels();
std::span<const KernelRow> LayoutKernels();
std::span<const KernelRow> MatmulKernels();
std::span<const KernelRow> NormalizationKernels();
std::span<const KernelRow> PoolKernels();
std::span<const KernelRow> QuantizedKernels();
std::span<const KernelRow> RandomKernels();
std::span<const KernelRow> RecurrentKernels();
std::span<const KernelRow> ReduceKernels();
std::span<const KernelRow> ReshapeKernels();
std::span<const KernelRow> ResizeKernels();
std::span<const KernelRow> RotaryKernels();
std::span<const KernelRow> SamplingKernels();
std::span<const KernelRow> SelectionKernels();
std::span<const KernelRow> SequenceKernels();
std::span<const KernelRow> SignalKernels();
std::span<const KernelRow> TextKernels();

}  // namespace tenon::cpu
