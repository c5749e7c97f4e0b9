#pragma once

#include <cuda_runtime.h>

#include <memory>

#include "core/framework/provider.h"

namespace tenon::shim {

// Our own CUDA kernels, run on the host in the way that `schedule` describes.
std::unique_ptr<DeviceProvider> MakeProvider(const CUstream_st& schedule);

}  // namespace tenon::shim
