#pragma once

#include "onnxruntime_test/providers/cuda/shim/narrow_float.h"

using nv_bfloat16 = tenon::shim::NarrowFloat<hwy::bfloat16_t>;
