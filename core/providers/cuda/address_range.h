#pragma once

#include <memory>

#include "core/framework/provider.h"

namespace tenon::cuda {

absl::StatusOr<std::unique_ptr<AddressRange>> MakeCudaAddressRange(int device_id);

}  // namespace tenon::cuda
