// The kernels of core/ops/sum_normalization.h. Their rows are in normalization.cc.
#pragma once

#include "core/framework/kernel.h"

namespace tenon::cpu {

KernelOr MakeSkipNormalization(const KernelInfo& info);
KernelOr MakeEmbedNormalization(const KernelInfo& info);

}  // namespace tenon::cpu
