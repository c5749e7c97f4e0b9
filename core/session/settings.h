#pragma once

#include <chrono>
#include <optional>

#include "core/common/thread_pool.h"
#include "core/framework/budget.h"
#include "core/framework/execution_plan.h"
#include "tenon/session.h"

namespace tenon {

// The key of SessionOptions::config that turns the plan verifier on.
inline constexpr char kVerifyPlansKey[] = "tenon.verify_plans";

// SessionOptions, checked and with every default resolved.
struct Settings {
  std::optional<ProviderOptions> device;  // The provider that is preferred to the CPU.
  ThreadPoolOptions intra_op;
  ThreadPoolOptions inter_op;
  PlanOptions plan;
  Budgets budgets;  // The session's own, the one it shares, and the process's.
  std::optional<std::chrono::milliseconds> timeout;
  std::chrono::milliseconds search_time{};
  bool plan_only = false;
  bool slices = true;
  int64_t forced_slice = 0;
  bool keep_arenas = true;
  bool rest_between_runs = false;
};

absl::StatusOr<Settings> ResolveSettings(const SessionOptions& options);

}  // namespace tenon
