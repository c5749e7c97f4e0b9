// The kernels of tenon.Lookup, tenon.MapEntries and tenon.MapsOfRows.
#pragma once

#include <span>

#include "core/framework/kernel.h"

namespace tenon::cpu {

KernelOr MakeLookup(const KernelInfo& info);
absl::Status MapEntries(const Op& op, std::span<const OrtValue> inputs, std::span<OrtValue> outputs,
                        HostAllocator allocate);
absl::Status MapsOfRows(const Op& op, std::span<const OrtValue> inputs, std::span<OrtValue> outputs,
                        HostAllocator allocate);

}  // namespace tenon::cpu
