#pragma once

#include "onnxruntime_test/providers/cuda/shim/narrow_float.h"

using half = tenon::shim::NarrowFloat<hwy::float16_t>;
