#pragma once

#include "core/ops/gate.h"
#include "core/providers/cpu/elementwise_loops.h"

namespace tenon::cpu {

// The formula on two floats for this processor.
Formula VectorFormula(GateFunction function);

}  // namespace tenon::cpu
