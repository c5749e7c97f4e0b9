#pragma once

#include "core/framework/kernel.h"

namespace tenon::cpu {

KernelOr MakeDeterminant(const KernelInfo& info);

}  // namespace tenon::cpu
