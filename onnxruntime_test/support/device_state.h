#pragma once

#include <memory>

#include "core/framework/provider.h"

namespace tenon::test {

// Decodes with a state on `device` beside one on the CPU, through beams, rewinds, forks and loads,
// in float and with a float16 cache. Reports each difference as a failure of the running test.
void CheckStateOn(absl::FunctionRef<std::unique_ptr<DeviceProvider>()> make_device);

}  // namespace tenon::test
