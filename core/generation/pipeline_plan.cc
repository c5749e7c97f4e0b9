#include "core/generation/pipeline_plan.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tenon {
namespace {

using Devices = std::map<std::string, DevicePlan>;

constexpr char kHost[] = "cpu";

std::vector<int64_t> AsVector(const Dims& dims) { return {dims.begin(), dims.end()}; }

// The largest passes of each kind, which are the last.
std::vector<Pass> PassesOf(const Workload& work, const ModelFolder& folder, const Wiring& wiring) {
  const auto ending = [&](bool prompt, int64_t width, int64_t end) {
    const int64_t past = std::max<int64_t>(end - width, 0);
    return Pass{.prompt = prompt,
                .batch = work.batch,
                .past = past,
                .width = width,
                .counted = past,
                .max_length = work.max_length};
  };
  const Window& window = folder.window;
  Pass prompt =
      ending(true, std::min(wiring.takes_one_token ? 1 : work.chunk, work.length), work.length);
  if (!wiring.continues_prompts && !wiring.takes_one_token) prompt = ending(true, work.length, 0);
  if (window.size > 0) {
    const int64_t end = std::min(RoundUp(work.length, window.size), folder.context_length);
    prompt = ending(true, window.size, wiring.continues_prompts ? end : 0);
    prompt.trailing_pads = window.pads_first ? 0 : window.size - 1;
  }
  std::vector<Pass> passes = {prompt};
  if (prompt.past > 0 || work.batch > 1) passes.emplace_back(prompt).gives_logits = false;
  if (!wiring.recomputes) passes.push_back(ending(false, 1, std::max<int64_t>(work.length, 2)));
  return passes;
}

class Planner {
 public:
  Planner(Pipeline& pipeline, const NamedValues& extras)
      : folder_(pipeline.folder()),
        wiring_(pipeline.wiring()),
        inputs_(pipeline.inputs()),
        stages_(pipeline.stages()),
        extras_(extras) {}

  absl::Status Add(const Pass& pass) {
    Devices sums;
    sums[kHost].state_bytes = LooseCacheBytes(pass);
    std::erase_if(given_,
                  [&](const auto& entry) { return !wiring_.carried.contains(entry.first); });
    for (const auto& [name, tensor] : given_) sums[kHost].output_bytes += tensor.byte_size();
    for (size_t stage = 0; stage < wiring_.stages.size(); ++stage) {
      if (Runs(folder_.stages[stage], wiring_.stages[stage], pass)) {
        TENON_RETURN_IF_ERROR(AddStage(stage, pass, sums));
      }
    }
    for (const auto& [device, sum] : sums) {
      DevicePlan& most = plan_.devices[device];
      for (const auto figure : kRequestFigures) most.*figure = std::max(most.*figure, sum.*figure);
    }
    return absl::OkStatus();
  }

  MemoryPlan Finish() && {
    const PerLocation<size_t> weights = stages_.MostWeights();
    for (const Location location : LocationsOf(stages_.device())) {
      DevicePlan& part = plan_.devices[DeviceName(location, stages_.device())];
      part.load_bytes = part.weight_bytes = weights[location];
    }
    size_t staging = 0;
    size_t reloading = 0;  // It happens while all else is held.
    for (size_t stage = 0; stage < wiring_.stages.size(); ++stage) {
      const size_t bytes = stages_.outline(stage)->weights().staging_bytes();
      staging = std::max(staging, bytes);
      if (stages_.unloads(stage)) reloading = std::max(reloading, bytes);
    }
    plan_.devices[kHost].load_bytes += staging;
    plan_.devices[kHost].output_bytes += reloading;
    AddUpDevices(plan_);
    return std::move(plan_);
  }

 private:
  static constexpr std::initializer_list<size_t DevicePlan::*> kRequestFigures = {
      &DevicePlan::arena_bytes, &DevicePlan::output_bytes, &DevicePlan::state_bytes,
      &DevicePlan::lower_bound_bytes};

  // What is in no state, or is copied out of one on its way to another.
  size_t LooseCacheBytes(const Pass& pass) const {
    if (folder_.window.slides_cache) return WindowedCacheBytes(folder_, wiring_);
    size_t bytes = 0;
    for (size_t cache = 0; cache < wiring_.caches.size(); ++cache) {
      const CacheTensor& tensor = wiring_.caches[cache];
      int users = 0;
      bool stays = true;
      for (size_t stage = 0; stage < wiring_.stages.size(); ++stage) {
        if (!wiring_.stages[stage].Uses(cache)) continue;
        stays &= ++users == 1 && !stages_.unloads(stage) &&
                 wiring_.stages[stage].state.pairs.contains(tensor.past);
      }
      if (!stays) bytes += tensor.Bytes(pass.batch, pass.end());
    }
    return bytes;
  }

  // Returns the bytes of the inputs that the pass makes.
  absl::StatusOr<size_t> OutlineInputs(size_t stage, const Pass& pass, NamedShapes& shapes,
                                       PlanDetails& details) const {
    size_t made = 0;
    for (const StageWiring::Input& input : wiring_.stages[stage].inputs) {
      const auto role = folder_.roles.find(input.name);
      if (const auto given = given_.find(input.name); given != given_.end()) {
        shapes[input.name] = AsVector(given->second.shape);
      } else if (const auto extra = extras_.find(input.name); extra != extras_.end()) {
        details.values.insert(*extra);
      } else if (role != folder_.roles.end()) {
        const Dims shape = inputs_.ShapeOf(role->second, input, pass);
        TENON_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(input.type.element, shape));
        made += bytes;
        shapes[input.name] = AsVector(shape);
        if (!IsScalar(role->second)) continue;
        TENON_ASSIGN_OR_RETURN(details.values[input.name], inputs_.Make(role->second, input, pass));
      } else if (input.required) {
        return Unfed(folder_.stages[stage], input.name);
      }
    }
    return made;
  }

  void OutlineCache(size_t stage, const Pass& pass, const ModelInterface& graph,
                    NamedShapes& shapes, PlanDetails& details) const {
    const StageWiring& wired = wiring_.stages[stage];
    const int64_t past =
        folder_.window.slides_cache ? WindowedPast(folder_, pass.prompt) : pass.past;
    for (const size_t cache : wired.pasts) {
      const CacheTensor& tensor = wiring_.caches[cache];
      if (wired.state.pairs.contains(tensor.past)) {
        const auto input = std::ranges::find(graph.inputs(), tensor.past, &ValueInfo::name);
        details.dims[DimensionKey(*input, tensor.layout.length_axis)] = past;
      } else {
        shapes[tensor.past] = AsVector(tensor.layout.ShapeFor(pass.batch, past));
      }
    }
    for (const auto& [cache, name] : wired.presents) details.outputs.push_back(name);
  }

  absl::Status AddStage(size_t stage, const Pass& pass, Devices& sums) {
    const StageWiring& wired = wiring_.stages[stage];
    const std::shared_ptr<Session>& session = stages_.outline(stage);
    NamedShapes shapes;
    PlanDetails details = {.last_position_only = CutsLogits(wired, pass)};
    TENON_ASSIGN_OR_RETURN(const size_t made, OutlineInputs(stage, pass, shapes, details));
    OutlineCache(stage, pass, session->interface(), shapes, details);
    for (const auto& [own, name] : wired.outputs) {
      if (Wants(folder_, folder_.stages[stage], pass, name)) details.outputs.push_back(own);
    }
    if (details.outputs.empty()) return absl::OkStatus();
    std::optional<State> state;
    if (!wired.state.pairs.empty()) {
      TENON_ASSIGN_OR_RETURN(auto empty, session->CreateState(wired.state, nullptr));
      details.state = &state.emplace(StateAccess::Wrap(std::move(empty)));
    }
    TENON_ASSIGN_OR_RETURN(Outlook outlook, session->Foresee(shapes, details));

    for (const auto& [own, name] : wired.outputs) {
      if (outlook.results.contains(own)) given_[name] = outlook.results.at(own);
    }
    sums[kHost].output_bytes += made;
    for (const auto& [cache, name] : wired.presents) {
      // Those of a cache that slides are written to buffers of its own.
      if (folder_.window.slides_cache)
        sums[kHost].output_bytes -= outlook.results.at(name).byte_size();
    }
    Merge(std::move(outlook.plan), folder_.stages[stage].name, sums);
    return absl::OkStatus();
  }

  void Merge(MemoryPlan part, const std::string& stage, Devices& sums) {
    for (const auto& [device, figures] : part.devices) {
      DevicePlan& sum = sums[device];
      sum.arena_bytes = device == kHost ? std::max(sum.arena_bytes, figures.arena_bytes)
                                        : sum.arena_bytes + figures.arena_bytes;
      sum.lower_bound_bytes = std::max(sum.lower_bound_bytes, figures.lower_bound_bytes);
      sum.output_bytes += figures.output_bytes;
      sum.state_bytes += figures.state_bytes;
    }
    const std::string prefix = wiring_.stages.size() > 1 ? stage + ": " : "";
    for (const auto& [step, reason] : part.unplanned) {
      if (std::ranges::count(plan_.unplanned, prefix + step, &MemoryPlan::Unplanned::step) > 0)
        continue;
      plan_.unplanned.push_back({prefix + step, reason});
    }
    if (part.lower_bound_bytes <= highest_peak_) return;
    highest_peak_ = part.lower_bound_bytes;
    plan_.peak_step = prefix + part.peak_step;
    plan_.peak_tensors = std::move(part.peak_tensors);
  }

  const ModelFolder& folder_;
  const Wiring& wiring_;
  const PassInputs& inputs_;
  const Stages& stages_;
  const NamedValues& extras_;
  std::map<std::string, Tensor> given_;  // What the store would hold, without elements.
  MemoryPlan plan_;
  size_t highest_peak_ = 0;
};

}  // namespace

absl::StatusOr<MemoryPlan> PlanPipeline(Pipeline& pipeline, const Workload& workload,
                                        const NamedValues& extras) {
  Planner planner(pipeline, extras);
  for (const Pass& pass : PassesOf(workload, pipeline.folder(), pipeline.wiring())) {
    TENON_RETURN_IF_ERROR(planner.Add(pass));
  }
  return std::move(planner).Finish();
}

}  // namespace tenon
