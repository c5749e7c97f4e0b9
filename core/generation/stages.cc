#include "core/generation/stages.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "core/graph/byte_source.h"
#include "core/session/open_session.h"

namespace tenon {
namespace {

// What can be told before any graph is read.
absl::Status Check(std::span<const StageConfig> configs, int64_t stage) {
  const StageConfig& config = configs[stage];
  if (config.reset_session_idx >= std::ssize(configs) || config.reset_session_idx == stage) {
    return InvalidModel(config.Place("reset_session_idx"),
                        ": it must be -1 or another stage, from ", "0 to ", configs.size() - 1,
                        ", not ", config.reset_session_idx);
  }
  const absl::Status opened = At(config.file.native(), ByteSource::Open(config.file).status());
  return config.place.empty() ? opened : At(config.Place("filename"), opened);
}

}  // namespace

Stages::Stages(std::span<const StageConfig> configs, const Settings& settings)
    : configs_(configs), group_(settings), outlines_(configs.size()), sessions_(configs.size()) {}

absl::StatusOr<std::unique_ptr<Stages>> Stages::Open(std::span<const StageConfig> configs) {
  for (int64_t stage = 0; stage < std::ssize(configs); ++stage) {
    TENON_RETURN_IF_ERROR(Check(configs, stage));
  }
  // Limits come from the caller alone, and so are the same in every stage's options.
  SessionOptions limits = configs[0].session;
  limits.config.clear();
  TENON_ASSIGN_OR_RETURN(const Settings settings, ResolveSettings(limits));
  std::unique_ptr<Stages> stages(new Stages(configs, settings));
  for (const StageConfig& config : configs) {
    const std::filesystem::path& prefix = config.session.profile_file_prefix;
    if (prefix.empty() || stages->group_.profiler) continue;
    TENON_ASSIGN_OR_RETURN(stages->group_.profiler,
                           Profiler::Create(prefix, Profiler::Clock::now()));
  }

  const Loaded first = stages->Rehearse().back();
  for (size_t stage = 0; stage < configs.size(); ++stage) {
    if (first[stage]) TENON_RETURN_IF_ERROR(stages->Load(stage).status());
    std::shared_ptr<Session>& outline = stages->outlines_[stage];
    if (!outline) {
      TENON_ASSIGN_OR_RETURN(outline, stages->OpenStage(stage, /*plan_only=*/true));
    }
  }
  return stages;
}

const DeviceProvider* Stages::device() const {
  const auto found =
      std::ranges::find_if(outlines_, [](const auto& s) { return s->runtime().device != nullptr; });
  return found == outlines_.end() ? nullptr : (*found)->runtime().device;
}

bool Stages::unloads(size_t stage) const {
  return std::ranges::count(configs_, static_cast<int64_t>(stage),
                            &StageConfig::reset_session_idx) > 0;
}

std::vector<Stages::Loaded> Stages::Rehearse() const {
  std::vector<Loaded> steps = {Loaded(configs_.size())};
  for (const bool prompt : {false, true, false, true}) {
    for (size_t stage = 0; stage < configs_.size(); ++stage) {
      if (!configs_[stage].RunsOn(prompt)) continue;
      Loaded loaded = steps.back();
      if (const int64_t other = configs_[stage].reset_session_idx; other >= 0)
        loaded[other] = false;
      loaded[stage] = true;
      steps.push_back(std::move(loaded));
    }
  }
  return steps;
}

absl::StatusOr<std::shared_ptr<Session>> Stages::OpenStage(size_t stage, bool plan_only) {
  const StageConfig& config = configs_[stage];
  SessionOptions options = config.session;
  options.plan_only |= plan_only;
  // Else the threads of one stage would poll while those of the next want their cores.
  if (configs_.size() > 1) options.config.emplace("session.force_spinning_stop", "1");
  absl::StatusOr<std::shared_ptr<Session>> session = OpenSession(config.file, options, &group_);
  if (!config.place.empty()) TENON_RETURN_IF_ERROR(At(config.Place("filename"), session.status()));
  return session;
}

absl::StatusOr<std::shared_ptr<Session>> Stages::Load(size_t stage) {
  if (sessions_[stage]) return sessions_[stage];
  if (!outlines_[stage] && unloads(stage)) {
    TENON_ASSIGN_OR_RETURN(outlines_[stage], OpenStage(stage, /*plan_only=*/true));
  }
  TENON_ASSIGN_OR_RETURN(sessions_[stage], OpenStage(stage, /*plan_only=*/false));
  if (!outlines_[stage]) outlines_[stage] = sessions_[stage];
  CountWeights();
  return sessions_[stage];
}

void Stages::Unload(size_t stage) {
  if (!std::exchange(sessions_[stage], nullptr)) return;
  CountWeights();
  ReturnFreePages();
}

// Stages that load one file in the same way share its weights.
PerLocation<size_t> Stages::WeightsOf(const Loaded& loaded) const {
  std::set<std::string> seen;
  PerLocation<size_t> bytes;
  for (size_t stage = 0; stage < configs_.size(); ++stage) {
    if (!loaded[stage]) continue;
    const std::string& identity = outlines_[stage]->weights_identity();
    if (!identity.empty() && !seen.insert(identity).second) continue;
    for (const Location location : kLocations) {
      bytes[location] += outlines_[stage]->weights().bytes()[location];
    }
  }
  return bytes;
}

PerLocation<size_t> Stages::MostWeights() const {
  PerLocation<size_t> most;
  for (const Loaded& loaded : Rehearse()) {
    const PerLocation<size_t> bytes = WeightsOf(loaded);
    for (const Location location : kLocations)
      most[location] = std::max(most[location], bytes[location]);
  }
  return most;
}

void Stages::CountWeights() {
  Loaded loaded;
  for (const auto& session : sessions_) loaded.push_back(session && !configs_[0].session.plan_only);
  const PerLocation<size_t> before = std::exchange(counted_, WeightsOf(loaded));
  for (const Location location : kLocations) {
    group_.counters.Add(&MemoryUse::weight_bytes, location,
                        static_cast<int64_t>(counted_[location] - before[location]));
  }
}

void Stages::Trim() {
  group_.arena.Free();
  for (const std::shared_ptr<Session>& session : sessions_) {
    if (session) session->Trim();
  }
}

}  // namespace tenon
