#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/common/status.h"

namespace tenon {

// The kinds of memory. Each has its own allocator and its own arena.
enum class Location {
  kHost,
  kPinned,  // Host memory that the device's copy engines can reach.
  kDevice,
};
inline constexpr std::array kLocations = {Location::kHost, Location::kPinned, Location::kDevice};

std::string_view LocationName(Location location);

// One T for each location.
template <typename T>
struct PerLocation {
  T& operator[](Location location) { return items[static_cast<size_t>(location)]; }
  const T& operator[](Location location) const { return items[static_cast<size_t>(location)]; }

  std::array<T, kLocations.size()> items{};
};

inline size_t Sum(const PerLocation<size_t>& bytes) {
  return bytes[Location::kHost] + bytes[Location::kPinned] + bytes[Location::kDevice];
}

// Of every allocation, and of every offset in a host arena: a cache line and the widest vector.
inline constexpr size_t kHostAlignment = 64;
// The same on a device, where libraries want more.
inline constexpr size_t kDeviceAlignment = 256;

constexpr size_t AlignmentAt(Location location) {
  return location == Location::kHost ? kHostAlignment : kDeviceAlignment;
}

// Memory that goes back to where it came from with its last copy, which may outlive the session.
using Storage = std::shared_ptr<void>;

// Ordinary memory, from mimalloc. Not null even for no bytes.
absl::StatusOr<Storage> AllocateHost(size_t bytes);

// AllocateHost, or something like it that counts the bytes.
using HostAllocator = absl::FunctionRef<absl::StatusOr<Storage>(size_t bytes)>;

// Host memory for arenas and weights. Large blocks are mapped directly, so that they get huge
// pages and return to the system when freed.
absl::StatusOr<Storage> AllocatePages(size_t bytes);

// Makes both heaps hand their free pages back to the system.
void ReturnFreePages();

// The failure that every allocator reports.
absl::Status OutOfMemory(size_t bytes, Location location);

}  // namespace tenon
