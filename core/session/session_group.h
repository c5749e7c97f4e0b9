#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>

#include "core/framework/holding.h"
#include "core/session/profiler.h"
#include "core/session/settings.h"

namespace tenon {

// What sessions share that run one after another, in place of their own. It must outlive them.
// Their weights are left out of `counters`, since only their owner knows which are the same.
struct SessionGroup {
  explicit SessionGroup(const Settings& settings)
      : budgets(settings.budgets), timeout(settings.timeout) {}

  Holding Hold(std::string_view what, MemoryCounters::Kind kind) {
    return {what, kind, budgets, counters, timeout};
  }

  const Budgets budgets;
  const std::optional<std::chrono::milliseconds> timeout;
  MemoryCounters counters;
  SharedArena arena{budgets, counters};
  std::shared_ptr<Profiler> profiler;  // May be null.
};

}  // namespace tenon
