#include "core/generation/wiring.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace tenon {
namespace {

using Names = std::set<std::string, std::less<>>;

std::optional<std::string> PresentFor(const CacheNames& names, std::string_view past) {
  const std::pair<std::string_view, std::string_view> ends =
      absl::StrSplit(names.past, absl::MaxSplits("%d", 1));
  if (!absl::ConsumePrefix(&past, ends.first) || !absl::ConsumeSuffix(&past, ends.second) ||
      past.empty() != (ends.first == names.past)) {
    return std::nullopt;
  }
  return absl::StrReplaceAll(names.present, {{"%d", past}});
}

const ValueInfo* Find(std::span<const ValueInfo> values, std::string_view name) {
  const auto found = std::ranges::find(values, name, &ValueInfo::name);
  return found == values.end() ? nullptr : &*found;
}

absl::Status Unknown(const StageConfig& stage, std::string_view key, std::string_view name,
                     std::string_view kind, std::span<const ValueInfo> known) {
  constexpr size_t kMostListed = 8;
  const auto names =
      known | std::views::take(kMostListed) | std::views::transform(&ValueInfo::name);
  return InvalidModel(stage.Place(key), ": ", stage.file.filename().native(), " has no ", kind,
                      " \"", name, "\"; it has ", absl::StrJoin(names, ", "),
                      known.size() > kMostListed ? " and more" : "");
}

// Sizes for the free dimensions of a past that are neither its batch nor its length.
DimensionSizes HeadSizes(const ValueInfo& past, const ModelFolder& folder) {
  const std::vector<Dimension>& shape = *past.shape;
  const size_t rank = shape.size();
  DimensionSizes sizes;
  const auto fill = [&](size_t axis, int64_t size) {
    if (size > 0 && !shape[axis].size && !IsNamedAsLength(shape[axis])) {
      sizes[DimensionKey(past, axis)] = size;
    }
  };
  if (rank >= 4) fill(rank - 1, folder.head_size);
  if (rank >= 4 && !shape[rank - 2].size) fill(rank - 3, folder.kv_heads);
  return sizes;
}

// Keys are [heads, 1, head size, length], and values have the last two the other way round.
absl::StatusOr<StatePair> SlidingLayout(const ValueInfo& past, const ModelFolder& folder) {
  if (past.shape->size() != 4) return InvalidModel("a cache that slides must have four axes");
  const bool is_key = PresentFor(folder.keys, past.name).has_value();
  StatePair layout = {.empty_shape = {folder.kv_heads, 1, folder.head_size, folder.head_size},
                      .length_axis = is_key ? 3 : 2};
  for (int axis = 0; axis < 4; ++axis) {
    layout.empty_shape[axis] = (*past.shape)[axis].size.value_or(layout.empty_shape[axis]);
  }
  TENON_RETURN_IF_ERROR(
      ByteSize(past.type.element, layout.ShapeFor(1, folder.context_length)).status());
  layout.empty_shape[layout.length_axis] = 0;
  return layout;
}

class Wirer {
 public:
  Wirer(const ModelFolder& folder, std::span<const Session* const> graphs)
      : folder_(folder),
        graphs_(graphs),
        wiring_{.stages = std::vector<StageWiring>(graphs.size())} {}

  absl::StatusOr<Wiring> Wire(bool float16_cache) && {
    for (const size_t stage : Stages()) TENON_RETURN_IF_ERROR(ListOutputs(stage));
    for (const size_t stage : Stages()) TENON_RETURN_IF_ERROR(ListInputs(stage));
    for (const size_t stage : Stages()) TakeOutPresents(stage);
    for (const size_t stage : Stages()) FindOwned(stage, float16_cache);
    if (slides()) TENON_RETURN_IF_ERROR(CheckLayerSets());
    TENON_RETURN_IF_ERROR(FindLogits());
    FindLifetimes();
    FindAbilities();
    return std::move(wiring_);
  }

 private:
  auto Stages() const -> std::ranges::iota_view<size_t, size_t> { return {0, graphs_.size()}; }
  bool slides() const { return folder_.window.slides_cache; }

  bool Gives(size_t stage, std::string_view name) const {
    return std::ranges::count(wiring_.stages[stage].outputs | std::views::values, name) > 0;
  }

  absl::Status ListOutputs(size_t stage) {
    const StageConfig& config = folder_.stages[stage];
    const std::vector<ValueInfo>& known = graphs_[stage]->interface().outputs();
    std::map<std::string, std::string>& outputs = wiring_.stages[stage].outputs;
    for (const std::string& name : config.outputs.value_or(std::vector<std::string>())) {
      if (Find(known, name) == nullptr) return Unknown(config, "outputs", name, "output", known);
      outputs[name] = name;
    }
    for (const ValueInfo& output : known) {
      if (!config.outputs) outputs[output.name] = output.name;
    }
    for (const auto& [from, to] : config.output_names_forwarder) {
      if (Find(known, from) == nullptr) {
        return Unknown(config, "output_names_forwarder", from, "output", known);
      }
      outputs[from] = to;
    }
    return absl::OkStatus();
  }

  absl::Status ListInputs(size_t stage) {
    const StageConfig& config = folder_.stages[stage];
    const ModelInterface& graph = graphs_[stage]->interface();
    for (const std::string& name : config.inputs.value_or(std::vector<std::string>())) {
      if (Find(graph.inputs(), name) != nullptr) continue;
      return Unknown(config, "inputs", name, "input", graph.inputs());
    }
    for (const ValueInfo& input : graph.inputs()) {
      const bool required =
          !input.type.optional && Find(graph.required_inputs(), input.name) != nullptr;
      if (config.inputs && std::ranges::count(*config.inputs, input.name) == 0) {
        if (!required) continue;
        return InvalidModel(config.Place("inputs"), ": it leaves out \"", input.name, "\", which ",
                            config.file.filename().native(), " needs");
      }
      if (const std::optional<std::string> present = PresentOf(input)) {
        TENON_RETURN_IF_ERROR(At(absl::StrCat(config.Place("filename"), ": \"", input.name, "\""),
                                 AddPast(stage, input, *present)));
      } else {
        wiring_.stages[stage].inputs.push_back({input, required});
      }
    }
    return absl::OkStatus();
  }

  std::optional<std::string> PresentOf(const ValueInfo& input) const {
    if (folder_.roles.contains(input.name)) return std::nullopt;
    std::vector<CacheNames> spellings = {folder_.keys};
    std::ranges::copy(folder_.other_caches, std::back_inserter(spellings));
    for (const CacheNames& names : spellings) {
      std::optional<std::string> present = PresentFor(names, input.name);
      if (present && std::ranges::any_of(Stages(), [&](size_t s) { return Gives(s, *present); })) {
        return present;
      }
    }
    return std::nullopt;
  }

  absl::Status AddPast(size_t stage, const ValueInfo& past, const std::string& present) {
    if (!past.type.is_tensor() || !past.shape || std::ssize(*past.shape) > kMaxRank) {
      return InvalidModel("a cache must be a tensor of a declared rank");
    }
    const DimensionSizes sizes = HeadSizes(past, folder_);
    wiring_.stages[stage].state.dims.insert(sizes.begin(), sizes.end());
    std::vector<CacheTensor>& caches = wiring_.caches;
    const size_t cache = std::ranges::find(caches, past.name, &CacheTensor::past) - caches.begin();
    wiring_.stages[stage].pasts.insert(cache);
    if (cache < caches.size()) return absl::OkStatus();
    TENON_ASSIGN_OR_RETURN(const StatePair layout,
                           slides() ? SlidingLayout(past, folder_) : GuessLayout(past, sizes));
    caches.push_back({past.name, present, past.type.element, layout});
    return absl::OkStatus();
  }

  // A lone graph is not made to compute what nobody has asked for.
  void TakeOutPresents(size_t stage) {
    StageWiring& wired = wiring_.stages[stage];
    const bool wants_all = graphs_.size() > 1 || folder_.stages[stage].outputs;
    std::erase_if(wired.outputs, [&](const auto& output) {
      const auto cache = std::ranges::find(wiring_.caches, output.second, &CacheTensor::present);
      if (cache == wiring_.caches.end()) return !wants_all && output.second != folder_.logits;
      wired.presents[cache - wiring_.caches.begin()] = output.first;
      return true;
    });
  }

  void FindOwned(size_t stage, bool float16_cache) {
    StageWiring& wired = wiring_.stages[stage];
    const StageConfig& config = folder_.stages[stage];
    for (const auto& [cache, present] : wired.presents) {
      const CacheTensor& tensor = wiring_.caches[cache];
      const auto meddles = [&](size_t other) {
        const StageConfig& its = folder_.stages[other];
        const bool same_pass = (config.run_on_prompt && its.run_on_prompt) ||
                               (config.run_on_token_gen && its.run_on_token_gen);
        return same_pass && other != stage &&
               (wiring_.stages[other].Uses(cache) || Gives(other, tensor.past));
      };
      if (!wired.pasts.contains(cache) || std::ranges::any_of(Stages(), meddles)) continue;
      wired.owned.insert(cache);
      if (tensor.grows() && !slides()) wired.state.pairs[tensor.past] = present;
    }
    wired.state.capacity =
        std::min<int64_t>(folder_.context_length + folder_.window.size, INT32_MAX);
    wired.state.float16_cache = float16_cache;
  }

  absl::Status CheckLayerSets() const {
    for (const size_t stage : Stages()) {
      const std::set<size_t>& ours = wiring_.stages[stage].pasts;
      for (size_t other = 0; other < stage; ++other) {
        const std::set<size_t>& theirs = wiring_.stages[other].pasts;
        const auto common = std::ranges::find_first_of(ours, theirs);
        if (common == ours.end() || ours == theirs) continue;
        return InvalidModel(folder_.stages[stage].Place("inputs"), ": it shares \"",
                            wiring_.caches[*common].past, "\" with stage \"",
                            folder_.stages[other].name,
                            "\", so the two must have the same layers; layer sets cannot overlap");
      }
    }
    return absl::OkStatus();
  }

  absl::Status FindLogits() {
    wiring_.vocabulary = folder_.vocabulary;
    for (const bool prompt : {true, false}) {
      const auto gives = [&](size_t stage) {
        return folder_.stages[stage].RunsOn(prompt) && Gives(stage, folder_.logits);
      };
      if (std::ranges::any_of(Stages(), gives)) continue;
      if (graphs_.size() > 1) {
        return InvalidModel(folder_.place, ": no stage with ",
                            prompt ? "run_on_prompt" : "run_on_token_gen", " gives \"",
                            folder_.logits, "\"");
      }
      return Unknown(folder_.stages[0], "outputs", folder_.logits, "output",
                     graphs_[0]->interface().outputs());
    }
    for (const size_t stage : Stages()) {
      const ValueInfo* const logits = Find(graphs_[stage]->interface().outputs(), folder_.logits);
      if (logits == nullptr || !Gives(stage, folder_.logits)) continue;
      wiring_.stages[stage].cuts_logits = logits->name == "logits" && graphs_[stage]->cuts_logits();
      if (!logits->shape || logits->shape->empty()) continue;
      wiring_.vocabulary = std::max(wiring_.vocabulary, logits->shape->back().size.value_or(0));
    }
    return absl::OkStatus();
  }

  void FindLifetimes() {
    std::array<Names, 2> given;  // By whether the pass is a prompt's.
    Names taken_first;
    for (const bool prompt : {false, true}) {
      for (const size_t stage : Stages()) {
        if (!folder_.stages[stage].RunsOn(prompt)) continue;
        for (const ValueInfo& input : wiring_.stages[stage].inputs) {
          if (!given[prompt].contains(input.name)) taken_first.insert(input.name);
        }
        for (const auto& [own, name] : wiring_.stages[stage].outputs) given[prompt].insert(name);
      }
    }
    for (const std::string& name : given | std::views::join) {
      if (taken_first.contains(name) && !folder_.roles.contains(name)) {
        wiring_.carried.insert(name);
      } else if (!given[false].contains(name)) {
        wiring_.prompt_only.insert(name);
      }
    }
  }

  const ValueInfo* InputWith(Role role) const {
    const auto found = std::ranges::find(folder_.roles, role, [](auto& r) { return r.second; });
    return found == folder_.roles.end() ? nullptr : wiring_.FindInput(found->first);
  }

  // Whether it has two axes, and the given one is free.
  static bool IsFree(const ValueInfo* input, size_t axis) {
    return input != nullptr &&
           (!input->shape || (input->shape->size() == 2 && !(*input->shape)[axis].size));
  }

  // GroupQueryAttention counts the ones of the mask, and writes each sequence without gaps. With a
  // bias, there is no telling what it makes of padding.
  bool AttentionHidesPadding() const {
    constexpr size_t kBias = 10;
    bool packs = false;
    for (const Session* const graph : graphs_) {
      for (const Step& step : graph->usual_plan().steps) {
        if (step.node == nullptr || !step.node->op_type.ends_with("GroupQueryAttention")) continue;
        if (step.node->inputs.size() > kBias && step.node->inputs[kBias] != kOmitted) return false;
        packs = true;
      }
    }
    return packs || (InputWith(Role::kPositions) != nullptr && !folder_.attends_locally);
  }

  void FindAbilities() {
    Wiring& it = wiring_;
    const ValueInfo* const ids = InputWith(Role::kIds);
    const auto lacks_batch = [](const CacheTensor& c) { return c.layout.batch_axis == kNone; };
    const auto starts_afresh = [&](size_t stage) {
      return folder_.stages[stage].run_on_prompt && it.stages[stage].pasts.empty() &&
             !it.stages[stage].presents.empty();
    };
    it.recomputes = it.caches.empty() && graphs_.size() == 1 && folder_.window.size == 0;
    it.rewinds =
        it.carried.empty() && !slides() && std::ranges::all_of(it.caches, &CacheTensor::grows);
    it.batches = IsFree(ids, 0) && folder_.window.size == 0 && it.carried.empty() &&
                 std::ranges::none_of(it.caches, lacks_batch);
    it.hides_padding = it.batches && it.rewinds && !it.recomputes &&
                       IsFree(InputWith(Role::kMask), 1) &&
                       InputWith(Role::kPastLength) == nullptr && AttentionHidesPadding();
    // A merged decoder's branch with a past may have been traced for one token.
    it.continues_prompts = !it.recomputes && InputWith(Role::kUseCacheBranch) == nullptr &&
                           std::ranges::none_of(Stages(), starts_afresh);
    it.takes_one_token = graphs_.size() == 1 && ids != nullptr && ids->shape &&
                         ids->shape->size() == 2 && ids->shape->back().size == 1;
  }

  const ModelFolder& folder_;
  const std::span<const Session* const> graphs_;
  Wiring wiring_;
};

}  // namespace

absl::StatusOr<Wiring> Wiring::Of(const ModelFolder& folder, std::span<const Session* const> graphs,
                                  bool float16_cache) {
  return Wirer(folder, graphs).Wire(float16_cache);
}

const ValueInfo* Wiring::FindInput(std::string_view name) const {
  for (const StageWiring& stage : stages) {
    const auto found = std::ranges::find(stage.inputs, name, &ValueInfo::name);
    if (found != stage.inputs.end()) return &*found;
  }
  return nullptr;
}

}  // namespace tenon
