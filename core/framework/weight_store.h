#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "core/framework/allocator.h"
#include "core/graph/constant.h"

namespace tenon {

class DeviceProvider;

// Owns a session's weights, each form of each constant once. It is filled by one thread while the
// model loads and never changes afterwards. Addresses are stable and aligned as allocations.
class WeightStore {
 public:
  // `device`, if there is one, must outlive the store.
  explicit WeightStore(const DeviceProvider* device = nullptr) : device_(device) {}

  // The constant's elements as they are.
  absl::StatusOr<void*> Plain(const Constant& constant, Location location);

  // The constant in a kernel's own form, of `bytes` bytes, which `format` must identify. The first
  // request calls `pack` to fill that much host memory, which is then moved to `location`.
  absl::StatusOr<void*> Packed(const Constant& constant, Location location, std::string_view format,
                               size_t bytes, absl::FunctionRef<absl::Status(std::byte*)> pack);

  // Puts the plain forms of these constants, which may repeat, in one block of the device's memory,
  // where Plain then finds them. A GPU rounds each large allocation up to 2 MiB, which would add a
  // third to a typical model.
  absl::Status Upload(std::span<const Constant* const> constants);

  size_t bytes(Location location) const { return bytes_[location]; }

 private:
  const DeviceProvider* device_;
  std::map<std::tuple<const Constant*, Location, std::string>, Storage> weights_;
  PerLocation<size_t> bytes_;
};

}  // namespace tenon
