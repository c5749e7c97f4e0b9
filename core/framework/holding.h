// Memory that lasts from one request to the next.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string_view>

#include "core/framework/request_memory.h"

namespace tenon {

// Bytes of one kind that count against limits and in statistics until they are given back. One
// thread uses it at a time, and `counters` must outlive it.
class Holding {
 public:
  // `what` names it in a message.
  Holding(std::string_view what, MemoryCounters::Kind kind, const Budgets& budgets,
          MemoryCounters& counters, std::optional<std::chrono::milliseconds> timeout)
      : what_(what), kind_(kind), counters_(counters), timeout_(timeout), claim_(budgets) {}
  ~Holding() { ShrinkTo(0); }

  size_t bytes() const { return Sum(bytes_); }

  // The bytes come out of a running request's claim. Without one, it waits its turn for them.
  absl::Status Grow(const PerLocation<size_t>& more, RequestMemory* request = nullptr);
  void ShrinkTo(const PerLocation<size_t>& bytes);

  // The same, on the host.
  absl::Status Grow(size_t more, RequestMemory* request = nullptr) {
    return Grow(OnHost(more), request);
  }
  void ShrinkTo(size_t bytes) { ShrinkTo(OnHost(bytes)); }

 private:
  static PerLocation<size_t> OnHost(size_t bytes);

  const std::string_view what_;
  const MemoryCounters::Kind kind_;
  MemoryCounters& counters_;
  const std::optional<std::chrono::milliseconds> timeout_;
  Claim claim_;
  PerLocation<size_t> bytes_;
};

// One arena on the host for frames that never run at the same time.
class SharedArena {
 public:
  SharedArena(const Budgets& budgets, MemoryCounters& counters)
      : holding_("the arena", &MemoryUse::arena_bytes, budgets, counters, std::nullopt) {}

  std::byte* base() const { return static_cast<std::byte*>(storage_.get()); }
  size_t capacity() const { return holding_.bytes(); }

  // Its contents are lost.
  absl::Status GrowTo(size_t bytes, RequestMemory& request);
  void Free();

 private:
  Holding holding_;
  Storage storage_;
};

}  // namespace tenon
