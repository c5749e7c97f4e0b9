#include "core/session/settings.h"

#include <sched.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/common/log.h"
#include "core/common/processor.h"

namespace tenon {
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
  } else if (key == "session.intra_op_thread_affinities") {
    TENON_ASSIGN_OR_RETURN(settings.intra_op.affinities,
                           ParseAffinities(value, settings.intra_op.threads));
  } else {
    Log(Severity::kWarning, "the setting \"", key, "\" means nothing to Tenon and is ignored");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Settings> ResolveSettings(const SessionOptions& options) {
  Settings settings = {
      .plan = {.reuse = options.enable_mem_reuse, .pattern = options.enable_mem_pattern},
      .keep_arenas = options.enable_cpu_mem_arena};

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
