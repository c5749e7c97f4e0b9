#pragma once

#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <set>
#include <utility>

#include "core/framework/provider.h"

namespace tenon::test {

// For devices that are made of the host. Touching a page that is not committed faults, and growing
// always moves.
class HostAddressRange final : public AddressRange {
 public:
  // `tag` is set in the addresses that it shows.
  explicit HostAddressRange(uintptr_t tag = 0) : tag_(tag) {}
  HostAddressRange(const HostAddressRange&) = delete;
  ~HostAddressRange() override { munmap(base_, bytes_); }

  size_t page_bytes() const override { return size_t{64} << 10; }
  std::byte* base() const override {
    return std::bit_cast<std::byte*>(std::bit_cast<uintptr_t>(base_) | tag_);
  }

  absl::Status Grow(size_t bytes) override {
    if (bytes <= bytes_) return absl::OkStatus();
    void* const block =
        mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block == MAP_FAILED) return OutOfMemory(bytes, Location::kDevice);
    auto* const base = static_cast<std::byte*>(block);
    for (const size_t page : pages_) {
      mprotect(base + page, page_bytes(), PROT_READ | PROT_WRITE);
      std::memcpy(base + page, base_ + page, page_bytes());
    }
    munmap(std::exchange(base_, base), std::exchange(bytes_, bytes));
    return absl::OkStatus();
  }

  absl::Status Commit(size_t begin, size_t end) override {
    for (size_t page = begin; page < end; page += page_bytes()) {
      if (!pages_.insert(page).second) continue;
      mprotect(base_ + page, page_bytes(), PROT_READ | PROT_WRITE);
      std::memset(base_ + page, 0xFF, page_bytes());
    }
    return absl::OkStatus();
  }

  void Release(size_t begin, size_t end) override {
    pages_.erase(pages_.lower_bound(begin), pages_.lower_bound(end));
    mprotect(base_ + begin, end - begin, PROT_NONE);
  }

 private:
  uintptr_t tag_;
  std::byte* base_ = nullptr;
  size_t bytes_ = 0;
  std::set<size_t> pages_;  // The offsets of those that are committed.
};

}  // namespace tenon::test
