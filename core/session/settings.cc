#include "core/session/settings.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/common/byte_count.h"
#include "core/common/log.h"
#include "core/common/processor.h"

namespace tenon {

struct MemoryBudgetAccess {
  static const std::shared_ptr<Budget>& Of(const MemoryBudget& budget) { return budget.budget_; }
};

MemoryBudget::MemoryBudget(size_t bytes)
    : budget_(std::make_shared<Budget>(bytes, "the memory budget")) {}
size_t MemoryBudget::limit() const { return budget_->limit(); }
size_t MemoryBudget::used() const { return budget_->used(); }
size_t MemoryBudget::peak() const { return budget_->peak(); }

namespace {

constexpr int kMaxThreads = 1024;

absl::StatusOr<int> ThreadCount(std::string_view option, int requested) {
  if (requested < 0 || requested > kMaxThreads) {
    return InvalidArgument(option, " must be from 0 to ", kMaxThreads, ", not ", requested);
  }
  return requested == 0 ? AvailableProcessors() : requested;
}

// "1,2;3-4", counted from 1.
absl::StatusOr<std::vector<std::vector<int>>> ParseAffinities(std::string_view text, int threads) {
  std::vector<std::vector<int>> affinities;
  for (const std::string_view thread : absl::StrSplit(text, ';', absl::SkipWhitespace())) {
    std::vector<int>& processors = affinities.emplace_back();
    for (const std::string_view range : absl::StrSplit(thread, ',')) {
      const std::vector<std::string_view> ends = absl::StrSplit(range, absl::MaxSplits('-', 1));
      int first = 0;
      int last = 0;
      if (!absl::SimpleAtoi(ends.front(), &first) || !absl::SimpleAtoi(ends.back(), &last) ||
          first < 1 || last < first || last > CPU_SETSIZE) {
        return InvalidArgument("\"", range, "\" is not a processor or a range, counted from 1");
      }
      for (int processor = first; processor <= last; ++processor)
        processors.push_back(processor - 1);
    }
  }
  if (std::ssize(affinities) != threads - 1) {
    return InvalidArgument("has ", affinities.size(), " entries, but ", threads, " threads need ",
                           threads - 1);
  }
  return affinities;
}

absl::Status ApplyConfig(const std::string& key, const std::string& value, Settings& settings) {
  const std::map<std::string, bool*> switches = {
      {"session.set_denormal_as_zero", &settings.intra_op.flush_denormals},
      {"session.intra_op.allow_spinning", &settings.intra_op.spin},
      {"session.force_spinning_stop", &settings.rest_between_runs},
      {kVerifyPlansKey, &settings.plan.verify},
  };
  if (const auto found = switches.find(key); found != switches.end()) {
    if (!absl::SimpleAtob(absl::StripAsciiWhitespace(value), found->second)) {
      return InvalidArgument("must be 0 or 1, not \"", value, "\"");
    }
  } else if (key == "tenon.blocks_per_slice") {
    if (!absl::SimpleAtoi(value, &settings.forced_slice) || settings.forced_slice < 0) {
      return InvalidArgument("must be a count, not \"", value, "\"");
    }
  } else if (key == "session.intra_op_thread_affinities") {
    TENON_ASSIGN_OR_RETURN(settings.intra_op.affinities,
                           ParseAffinities(value, settings.intra_op.threads));
  } else {
    Log(Severity::kWarning, "the setting \"", key, "\" means nothing to Tenon and is ignored");
  }
  return absl::OkStatus();
}

// The same budget for every session, as long as the variable names the same size.
absl::Status AddProcessBudget(Budgets& budgets) {
  constexpr char kVariable[] = "TENON_MEMORY_LIMIT";
  const char* const text = std::getenv(kVariable);
  if (text == nullptr || *text == '\0') return absl::OkStatus();
  const absl::StatusOr<size_t> limit = ParseBytes(text);
  if (!limit.ok() || *limit == 0) return At(kVariable, limit.status());

  static std::mutex mutex;
  static auto& budget = *new std::shared_ptr<Budget>;
  const std::lock_guard lock(mutex);
  if (!budget || budget->limit() != *limit) budget = std::make_shared<Budget>(*limit, kVariable);
  budgets.push_back(budget);
  return absl::OkStatus();
}

absl::Status ResolveLimits(const SessionOptions& options, Settings& settings) {
  if (settings.timeout && settings.timeout->count() < 0) {
    return InvalidArgument("admission_timeout cannot be negative");
  }
  if (settings.search_time.count() < 0)
    return InvalidArgument("layout_search_time cannot be negative");
  if (options.plan_only) return absl::OkStatus();
  if (options.memory_limit > 0) {
    settings.budgets.push_back(std::make_shared<Budget>(options.memory_limit, "memory_limit"));
  }
  if (options.memory_budget)
    settings.budgets.push_back(MemoryBudgetAccess::Of(*options.memory_budget));
  return AddProcessBudget(settings.budgets);
}

}  // namespace

absl::StatusOr<Settings> ResolveSettings(const SessionOptions& options) {
  Settings settings = {
      .plan = {.reuse = options.enable_mem_reuse, .pattern = options.enable_mem_pattern},
      .timeout = options.admission_timeout,
      .search_time = options.layout_search_time,
      .plan_only = options.plan_only,
      .slices = options.enable_slicing && options.enable_mem_reuse && options.enable_mem_pattern,
      .keep_arenas = options.enable_cpu_mem_arena};
  TENON_RETURN_IF_ERROR(ResolveLimits(options, settings));

  for (const ProviderOptions& provider : options.providers) {
    if (provider.name != "cpu" && provider.name != "cuda") {
      return InvalidArgument("unknown provider \"", provider.name, "\"; there are cpu and cuda");
    }
    if (provider.name == "cpu" && !provider.options.empty()) {
      return InvalidArgument("the cpu provider has no option \"", provider.options.begin()->first,
                             "\"");
    }
  }
  // The CPU runs everything, so nothing after it in the list would be used.
  if (!options.providers.empty() && options.providers[0].name != "cpu") {
    settings.device = options.providers[0];
  }

  TENON_ASSIGN_OR_RETURN(settings.intra_op.threads,
                         ThreadCount("intra_op_num_threads", options.intra_op_num_threads));
  TENON_ASSIGN_OR_RETURN(const int branches,
                         ThreadCount("inter_op_num_threads", options.inter_op_num_threads));
  for (const auto& [key, value] : options.config) {
    TENON_RETURN_IF_ERROR(At(key, ApplyConfig(key, value, settings)));
  }
  if (options.execution_mode == ExecutionMode::kParallel) {
    settings.plan.host_streams = std::min(branches, kMaxStreams);
    settings.inter_op = {.threads = settings.plan.host_streams,
                         .spin = false,
                         .flush_denormals = settings.intra_op.flush_denormals};
  }
  return settings;
}

}  // namespace tenon
