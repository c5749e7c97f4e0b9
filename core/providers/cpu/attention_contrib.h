// The kernels of com.microsoft's attention operators, for AttentionKernels().
#pragma once

#include "core/framework/kernel.h"

namespace tenon::cpu {

KernelOr MakeGroupQueryAttention(const KernelInfo& info);
KernelOr MakeMultiHeadAttention(const KernelInfo& info);
KernelOr MakeProjectedAttention(const KernelInfo& info);

}  // namespace tenon::cpu
