#pragma once

#include "core/common/thread_pool.h"
#include "core/framework/budget.h"

namespace tenon {

class DeviceProvider;
class LayoutSearch;
class MemoryCounters;
class SharedArena;

// What a session lends to its frames. Only the first is always needed.
struct Runtime {
  ThreadPool* intra_op = nullptr;
  ThreadPool* inter_op = nullptr;  // For plans with several host streams.
  const DeviceProvider* device = nullptr;
  LayoutSearch* search = nullptr;
  MemoryCounters* counters = nullptr;
  Budgets budgets;
  SharedArena* shared_arena = nullptr;  // In place of each request's own on the host.
};

}  // namespace tenon
