#pragma once

#include "core/common/thread_pool.h"
#include "core/framework/budget.h"

namespace tenon {

class DeviceProvider;
class LayoutSearch;
class MemoryCounters;

// What a session lends to its frames. Only the first is always needed.
struct Runtime {
  ThreadPool* intra_op = nullptr;
  ThreadPool* inter_op = nullptr;  // For plans with several host streams.
  const DeviceProvider* device = nullptr;
  LayoutSearch* search = nullptr;
  MemoryCounters* counters = nullptr;
  Budgets budgets;
};

}  // namespace tenon
