#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "core/framework/allocator.h"
#include "tenon/memory.h"

namespace tenon {

// The bytes that a session holds, by kind and location. Thread-safe.
class MemoryCounters {
 public:
  using Kind = size_t MemoryUse::*;

  struct Reading {
    DeviceStats all;
    PerLocation<DeviceStats> at;
  };

  void Add(Kind kind, Location location, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    for (DeviceStats* stats : {&reading_.all, &reading_.at[location]}) {
      for (const Kind figure : {kind, &MemoryUse::total_bytes}) {
        stats->peak.*figure = std::max(stats->peak.*figure, stats->current.*figure += bytes);
      }
    }
  }

  Reading Read() const {
    const std::lock_guard lock(mutex_);
    return reading_;
  }

 private:
  mutable std::mutex mutex_;
  Reading reading_;
};

}  // namespace tenon
