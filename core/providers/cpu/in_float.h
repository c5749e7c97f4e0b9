#pragma once

#include <memory>

#include "core/framework/kernel.h"

namespace tenon::cpu {

// Runs a float kernel of at most four inputs and one output on float16 or bfloat16 tensors, through
// float copies in the scratch. The inputs in `kept` reach it as they are, with any strides.
std::unique_ptr<Kernel> InFloat(std::unique_ptr<Kernel> kernel, DataType type, InputSet kept = {});

}  // namespace tenon::cpu
