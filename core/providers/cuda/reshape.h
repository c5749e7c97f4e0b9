#pragma once

#include "core/framework/kernel.h"

namespace tenon::cuda {

// The kernel of any node whose one output has the bytes of input 0.
KernelOr MakeCopy(const KernelInfo& info);

}  // namespace tenon::cuda
