#pragma once

#include <memory>
#include <string_view>

#include "core/framework/provider.h"
#include "tenon/session.h"

namespace tenon {

// Opens the library of the named provider, so that Tenon runs where its dependencies are absent.
absl::StatusOr<std::unique_ptr<DeviceProvider>> LoadDeviceProvider(const ProviderOptions& provider);

// Whether that library and its dependencies load. No device is touched.
bool CanLoadProvider(std::string_view name);

}  // namespace tenon
