#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>

#include "core/framework/allocator.h"
#include "core/framework/kernel.h"
#include "core/framework/streams.h"

namespace tenon {

// A source of kernels. Its methods are thread-safe, and it outlives its kernels.
class Provider {
 public:
  virtual ~Provider() = default;

  virtual std::string_view name() const = 0;
  virtual KernelOr MakeKernel(const KernelInfo& info) const = 0;
};

// Addresses on a device, whose pages take memory only while they are committed. It starts with
// none. One thread uses it at a time, and not while the device does. Bounds are whole pages.
class AddressRange {
 public:
  virtual ~AddressRange() = default;

  virtual size_t page_bytes() const = 0;
  virtual std::byte* base() const = 0;

  // It may move. Pages keep their offsets and their contents.
  virtual absl::Status Grow(size_t bytes) = 0;
  // These pass over the pages that are so already. A new page holds rubbish.
  virtual absl::Status Commit(size_t begin, size_t end) = 0;
  virtual void Release(size_t begin, size_t end) = 0;
};

// A provider whose kernels work in memory of its own, asynchronously. Their inputs, outputs and
// scratch are all at Location::kDevice, except for an operator's value inputs, which only Prepare
// may read. A session has at most one.
class DeviceProvider : public Provider {
 public:
  // `location` is kPinned or kDevice. Not null even for no bytes.
  virtual absl::StatusOr<Storage> Allocate(Location location, size_t bytes) const = 0;

  // The provider outlives it.
  virtual absl::StatusOr<std::unique_ptr<AddressRange>> MakeAddressRange() const = 0;

  // Copies between any two locations, and returns when the bytes have arrived.
  virtual absl::Status Copy(void* to, const void* from, size_t bytes) const = 0;

  // How many streams a plan may spread its steps over.
  virtual int max_streams() const = 0;

  // The streams and events of one frame. The provider outlives them.
  virtual absl::StatusOr<std::unique_ptr<Streams>> MakeStreams(int streams, int events) const = 0;
};

// Finds a node's kernel among the tables of a provider's families.
class KernelTable {
 public:
  KernelTable(std::initializer_list<std::span<const KernelRow>> families) {
    for (const std::span<const KernelRow> family : families) {
      for (const KernelRow& row : family) rows_.emplace(row.op_type, &row);
    }
  }

  KernelOr Make(const KernelInfo& info) const {
    const auto found = rows_.find(info.node.op_type);
    if (found == rows_.end()) return NotImplemented("no kernel");
    return found->second->make(info);
  }

 private:
  std::unordered_map<std::string_view, const KernelRow*> rows_;
};

}  // namespace tenon
