#pragma once

#include "core/framework/provider.h"

namespace tenon {

// Has a kernel for every operator. It holds no state, so one serves the whole process.
const Provider& CpuProvider();

}  // namespace tenon
