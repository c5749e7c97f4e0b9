#include "core/generation/pipeline.h"

#include <algorithm>
#include <utility>

#include "core/session/open_session.h"

namespace tenon {
namespace {

size_t BytesOf(const OrtValue& value) { return value.is_tensor() ? value.byte_size() : 0; }

const OrtValue* Find(const NamedValues& values, std::string_view name) {
  const auto found = values.find(name);
  return found == values.end() ? nullptr : &found->second;
}

}  // namespace

absl::Status Store::Put(const std::string& name, const OrtValue& value) {
  TENON_RETURN_IF_ERROR(holding_.Grow(BytesOf(value)));
  const size_t replaced = BytesOf(std::exchange(given_[name], value));
  holding_.ShrinkTo(holding_.bytes() - replaced);
  return absl::OkStatus();
}

void Store::DropIf(absl::FunctionRef<bool(const std::string&)> drops) {
  std::erase_if(given_, [&](const auto& entry) { return drops(entry.first); });
  size_t bytes = 0;
  for (const auto& [name, value] : given_) bytes += BytesOf(value);
  holding_.ShrinkTo(bytes);
}

absl::StatusOr<std::shared_ptr<Pipeline>> Pipeline::Open(ModelFolder folder, bool float16_cache) {
  std::shared_ptr<Pipeline> pipeline(new Pipeline(std::move(folder)));
  TENON_ASSIGN_OR_RETURN(pipeline->stages_, Stages::Open(pipeline->folder_.stages));
  std::vector<const Session*> graphs(pipeline->folder_.stages.size());
  for (size_t i = 0; i < graphs.size(); ++i) graphs[i] = pipeline->stages_->outline(i).get();
  TENON_ASSIGN_OR_RETURN(pipeline->wiring_, Wiring::Of(pipeline->folder_, graphs, float16_cache));
  TENON_RETURN_IF_ERROR(pipeline->inputs_.Open(pipeline->wiring_));
  return pipeline;
}

std::shared_ptr<Cache> Pipeline::NewCache() {
  std::shared_ptr<Cache> cache = folder_.window.slides_cache
                                     ? NewWindowedCache(folder_, wiring_, group(), before_slide)
                                     : NewCarriedCache(wiring_, group());
  std::erase_if(caches_, [](const std::weak_ptr<Cache>& each) { return each.expired(); });
  caches_.push_back(cache);
  return cache;
}

absl::Status Pipeline::CheckExtra(std::string_view name, const OrtValue& value) const {
  if (wiring_.FindInput(name) == nullptr) {
    return InvalidArgument("no stage has an input \"", name, "\" that the caller could feed");
  }
  if (folder_.roles.contains(name))
    return InvalidArgument("the decoder makes \"", name, "\" itself");
  if (!value.is_tensor() || value.memory() == Memory::kHost) return absl::OkStatus();
  for (size_t stage = 0; stage < wiring_.stages.size(); ++stage) {
    if (stages_->outline(stage)->runtime().device != nullptr ||
        std::ranges::count(wiring_.stages[stage].inputs, name, &ValueInfo::name) == 0) {
      continue;
    }
    return InvalidArgument("stage \"", folder_.stages[stage].name,
                           "\" runs on the cpu, and cannot ", "reach \"", name,
                           "\", which is in device memory");
  }
  return absl::OkStatus();
}

absl::Status Pipeline::Run(const Pass& pass, Cache& cache, Store& store,
                           const std::function<bool()>& cancel) {
  store.DropIf([&](const std::string& name) { return !wiring_.carried.contains(name); });
  for (size_t stage = 0; stage < folder_.stages.size(); ++stage) {
    const StageConfig& config = folder_.stages[stage];
    if (!Runs(config, wiring_.stages[stage], pass)) continue;
    const auto start = Profiler::Clock::now();
    const absl::Status status = RunStage(stage, pass, cache, store, cancel);
    if (group().profiler) group().profiler->Record(config.name, start, Profiler::Clock::now());
    if (status.ok()) continue;
    return folder_.stages.size() > 1 ? At(absl::StrCat("stage \"", config.name, "\""), status)
                                     : status;
  }
  cache.EndPass();
  return absl::OkStatus();
}

void Pipeline::EndPrompt(Store& store) {
  group().arena.Free();
  store.DropIf([&](const std::string& name) { return wiring_.prompt_only.contains(name); });
}

absl::Status Pipeline::Unload(size_t stage) {
  for (const std::weak_ptr<Cache>& each : caches_) {
    if (const std::shared_ptr<Cache> cache = each.lock())
      TENON_RETURN_IF_ERROR(cache->Leave(stage));
  }
  stages_->Unload(stage);
  return absl::OkStatus();
}

absl::Status Pipeline::Feed(size_t stage, const Pass& pass, const Store& store, Holding& made,
                            Request& request) const {
  for (const StageWiring::Input& input : wiring_.stages[stage].inputs) {
    const OrtValue* value = Find(store.given(), input.name);
    if (value == nullptr) value = Find(store.extras, input.name);
    if (value != nullptr) {
      TENON_RETURN_IF_ERROR(request.SetInput(input.name, *value));
    } else if (const auto role = folder_.roles.find(input.name); role != folder_.roles.end()) {
      TENON_ASSIGN_OR_RETURN(
          const size_t bytes,
          ByteSize(input.type.element, inputs_.ShapeOf(role->second, input, pass)));
      TENON_RETURN_IF_ERROR(made.Grow(bytes));
      TENON_ASSIGN_OR_RETURN(OrtValue tensor, inputs_.Make(role->second, input, pass));
      TENON_RETURN_IF_ERROR(request.SetInput(input.name, std::move(tensor)));
    } else if (input.required) {
      return Unfed(folder_.stages[stage], input.name);
    }
  }
  for (const size_t cache : wiring_.stages[stage].pasts) {
    const std::string& past = wiring_.caches[cache].past;
    if (const OrtValue* value = Find(store.given(), past)) {
      TENON_RETURN_IF_ERROR(request.SetInput(past, *value));
    }
  }
  return absl::OkStatus();
}

absl::Status Pipeline::RunStage(size_t stage, const Pass& pass, Cache& cache, Store& store,
                                const std::function<bool()>& cancel) {
  const StageConfig& config = folder_.stages[stage];
  const StageWiring& wired = wiring_.stages[stage];
  if (config.reset_session_idx >= 0) TENON_RETURN_IF_ERROR(Unload(config.reset_session_idx));
  TENON_ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, stages_->Load(stage));

  Holding made = group().Hold("a stage's input", &MemoryUse::output_bytes);
  Request request = session->NewRequest();
  RunOptions options = {.cancel = cancel, .last_position_only = CutsLogits(wired, pass)};
  TENON_ASSIGN_OR_RETURN(options.state, cache.Lend(stage, session, pass, request));
  TENON_RETURN_IF_ERROR(Feed(stage, pass, store, made, request));
  for (const auto& [own, name] : wired.outputs) {
    if (Wants(folder_, config, pass, name)) TENON_RETURN_IF_ERROR(request.SetOutput(own, {}));
  }
  if (options.state == nullptr && request.signature().fetches.empty()) return absl::OkStatus();

  TENON_RETURN_IF_ERROR(RunRequest(*session, request, options));
  if (!config.session.enable_cpu_mem_arena) group().arena.Free();
  TENON_RETURN_IF_ERROR(cache.Take(stage, pass, request));
  for (const auto& [own, name] : wired.outputs) {
    if (!Wants(folder_, config, pass, name)) continue;
    TENON_ASSIGN_OR_RETURN(const OrtValue* const value, request.Result(own));
    TENON_RETURN_IF_ERROR(store.Put(name, *value));
  }
  return absl::OkStatus();
}

}  // namespace tenon
