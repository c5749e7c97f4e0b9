// The kernel that the reshape family lends to other operators that return their input.
#pragma once

#include "core/framework/kernel.h"

namespace tenon::cpu {

// Output 0 is input 0, which may be a tensor, a sequence or an optional.
KernelOr MakeIdentity(const KernelInfo& info);

}  // namespace tenon::cpu
