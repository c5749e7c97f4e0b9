#include "core/framework/plan_compiler.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/framework/allocation_planner.h"
#include "core/framework/stream_scheduler.h"

namespace tenon {
namespace {

Location LocationOn(bool device) { return device ? Location::kDevice : Location::kHost; }

// How the nodes that the fetches depend on, and the fetches themselves, read one value.
struct Readers {
  bool elements = false;
  bool dense = false;
  bool on_host = false;
  bool on_device = false;
};

// The value of which this is a copy, or else itself.
ValueIndex OriginalOf(const SequentialExecutionPlan& plan, ValueIndex value) {
  while (value != kNone && plan.values[value].producer != kNone) {
    const Step& producer = plan.steps[plan.values[value].producer];
    if (producer.kind != StepKind::kCopy) break;
    value = plan.inputs(producer)[0];
  }
  return value;
}

void FindCarriedFeeds(SequentialExecutionPlan& plan, const std::vector<int>& cached) {
  std::vector<int> uses(plan.values.size());  // Of an original, by fetches and all but copies.
  for (const ValueIndex fetch : plan.fetches) ++uses[OriginalOf(plan, fetch)];
  for (const Step& step : plan.steps) {
    if (step.kind == StepKind::kCopy) continue;
    plan.ForEachRead(step, [&](int, ValueIndex value) { ++uses[OriginalOf(plan, value)]; });
  }
  const auto original = [&](ValueIndex value) { return OriginalOf(plan, value); };
  const auto argument = [&](std::span<const ValueIndex> values, int position) {
    return position >= 0 && position < std::ssize(values) ? original(values[position]) : kNone;
  };
  const auto position = [&](const std::vector<ValueIndex>& values, ValueIndex value) {
    const auto found = value == kNone ? values.end() : std::ranges::find(values, value, original);
    return found == values.end() ? kNone : static_cast<int32_t>(found - values.begin());
  };
  for (const Step& step : plan.steps) {
    if (step.kind != StepKind::kCompute) continue;
    for (const Carry& carry : step.node->op->traits().carries) {
      const ValueIndex past = argument(plan.inputs(step), carry.input);
      const ValueIndex present = argument(plan.outputs(step), carry.output);
      const ValueIndex beams = argument(plan.inputs(step), carry.beam_input);
      const CarriedFeed feed = {.fetch = position(plan.fetches, present),
                                .input = position(plan.feeds, past),
                                .beam_input = position(plan.feeds, beams),
                                .batch_axis = carry.batch_axis,
                                .length_axis = carry.length_axis,
                                .on_device = step.on_device};
      if (feed.fetch == kNone || feed.input == kNone || uses[past] != 1 ||
          (beams != kNone && feed.beam_input == kNone)) {
        continue;
      }
      plan.carried.push_back(feed);
      // A step that reads the present takes it to be dense, so it can be no cache.
      if (uses[present] > 1) plan.carried.back().length_axis = -1;
      const bool uncopied =
          plan.inputs(step)[carry.input] == past && plan.fetches[feed.fetch] == present;
      if (uncopied && std::ranges::count(cached, feed.input) > 0) plan.values[present].cache = past;
    }
  }
}

struct RegionRead {
  Use use = Use::kShape;  // The most that any of its nodes needs.
  bool by_block = false;
};

// What a region reads and does not make.
std::map<ValueId, RegionRead> ReadsOf(const std::vector<SlicedNode>& region) {
  constexpr std::array kByNeed = {Use::kShape, Use::kStrided, Use::kDense, Use::kValue};
  std::map<ValueId, RegionRead> reads;
  for (const auto& [node, last, by_block] : std::views::reverse(region)) {
    for (const ValueId id : node->outputs) reads.erase(id);
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i] == kOmitted) continue;
      RegionRead& read = reads[node->inputs[i]];
      read.use = *std::max(std::ranges::find(kByNeed, read.use),
                           std::ranges::find(kByNeed, node->uses[i]));
      read.by_block |= by_block.contains(i);
    }
  }
  return reads;
}

SequentialExecutionPlan Scheduled(SequentialExecutionPlan plan) {
  const StepOrder order = ScheduleStreams(plan);
  PlanAllocations(plan, order);
  return plan;
}

// Turns nodes into steps: prunes, chooses aliases, inserts copies and cuts segments.
class StepBuilder {
 public:
  StepBuilder(const LoadedModel& model, const PlanOptions& options)
      : model_(model), plan_{.options = options} {
    plan_.segments.emplace_back();
  }

  SequentialExecutionPlan Build(const LoadedGraph& graph, const Signature& signature) && {
    const std::vector<ValueId>& outputs =
        signature.variant == Variant() ? graph.outputs : graph.variants.at(signature.variant);
    for (const auto& fetch : signature.fetches) {
      readers_[outputs[fetch.output]] = {.elements = true, .dense = true};
    }
    std::vector<const LoadedNode*> nodes;
    nodes.reserve(graph.nodes.size());
    for (const LoadedNode& node : graph.nodes) nodes.push_back(&node);
    Prune(nodes);
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const ValueId id = graph.inputs[i];
      const Location location = LocationOn(signature.feeds[i] == Memory::kDevice);
      plan_.feeds.push_back(readers_.contains(id) ? Define(id, location, AllocKind::kFeed) : kNone);
    }
    std::map<const LoadedNode*, std::vector<SlicedNode>> regions;
    auto sliced = signature.sliced.begin();
    for (const LoadedNode* node : nodes) {
      if (sliced == signature.sliced.end() || sliced->node != node) {
        AddNode(*node);
        continue;
      }
      AddNode(*node, /*only_shapes=*/true);
      regions[sliced->last].push_back(*sliced);
      if ((sliced++)->last == node) AddRegion(regions[node]);
    }
    for (const Signature::Fetch& fetch : signature.fetches) {
      AddFetch(outputs[fetch.output], fetch.memory == Memory::kDevice);
    }
    FindCarriedFeeds(plan_, signature.cached);
    plan_.has_cache = !signature.cached.empty();
    return std::move(plan_);
  }

 private:
  bool GivesOnlyShapes(const LoadedNode& node) const {
    return node.kind == NodeKind::kTensors && std::ranges::none_of(node.outputs, [&](ValueId id) {
             return readers_.contains(id) && readers_.at(id).elements;
           });
  }

  std::vector<Use> UsesOf(const LoadedNode& node, bool only_shapes = false) const {
    std::vector<Use> uses = node.uses;
    if (only_shapes || GivesOnlyShapes(node)) {
      std::ranges::replace_if(uses, [](Use use) { return use != Use::kValue; }, Use::kShape);
    }
    return uses;
  }

  void Prune(std::vector<const LoadedNode*>& nodes) {
    std::vector<const LoadedNode*> needed;
    for (const LoadedNode* const candidate : std::views::reverse(nodes)) {
      const LoadedNode& node = *candidate;
      if (std::ranges::none_of(node.outputs, [&](ValueId id) { return readers_.contains(id); })) {
        continue;
      }
      needed.push_back(&node);
      const std::vector<Use> uses = UsesOf(node);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == kOmitted) continue;
        Readers& readers = readers_[node.inputs[i]];
        if (uses[i] == Use::kShape) continue;
        readers.elements = true;
        readers.dense |= uses[i] != Use::kStrided;
        (node.on_device ? readers.on_device : readers.on_host) = true;
      }
    }
    nodes.assign(needed.rbegin(), needed.rend());
  }

  // The region's nodes have been added for their shapes. This adds the step that runs them.
  void AddRegion(const std::vector<SlicedNode>& region) {
    const LoadedNode& last = *region.back().node;
    StepBuilder slice(model_, {.verify = plan_.options.verify});
    std::vector<ValueId> results;
    for (const ValueId id : last.outputs) {
      if (!readers_.contains(id) || !readers_.at(id).elements) continue;
      results.push_back(id);
      slice.readers_[id] = {.elements = true, .dense = true};
    }
    std::vector<const LoadedNode*> nodes(region.size());
    std::ranges::transform(region, nodes.begin(), &SlicedNode::node);
    slice.Prune(nodes);

    std::vector<ValueIndex> inputs;
    std::vector<Use> uses;
    std::vector<ValueId> cut;
    for (const auto& [id, read] : ReadsOf(region)) {
      if (model_.values[id].weight_shape && !read.by_block) continue;
      slice.plan_.feeds.push_back(slice.Define(id, Location::kHost, AllocKind::kFeed));
      inputs.push_back(Bring(id, false));
      uses.push_back(read.use);
      if (read.by_block) cut.push_back(id);
    }
    for (const LoadedNode* node : nodes) {
      slice.AddNode(*node);
      std::ranges::remove_copy(node->outputs, std::back_inserter(cut), kOmitted);
    }
    for (const ValueId id : results) slice.AddFetch(id, false);
    slice.plan_.wholes.assign(slice.plan_.values.size(), kNone);
    for (const ValueId id : cut) slice.plan_.wholes[slice.home_.at(id)] = Bring(id, false);

    Step step = {.kind = StepKind::kSliced, .node = &last};
    step.subplans.push_back(Scheduled(std::move(slice.plan_)));
    std::vector<ValueIndex> outputs(results.size());
    std::ranges::transform(results, outputs.begin(), [&](ValueId id) {
      return Define(id, Location::kHost, AllocKind::kArena);
    });
    step.scratch = AddValue("slices", {DataType::kUint8}, Location::kHost, AllocKind::kArena);
    AddStep(std::move(step), inputs, uses, outputs);
  }

  void AddNode(const LoadedNode& node, bool only_shapes = false) {
    Step step = {.node = &node, .on_device = node.on_device};
    std::vector<Use> uses = UsesOf(node, only_shapes);
    for (const LoadedGraph& subgraph : node.subgraphs) {
      step.subplans.push_back(
          CompilePlan(model_, subgraph, UsualSignature(subgraph), plan_.options));
    }
    step.kind = only_shapes ? StepKind::kShapes : KindOf(step);
    if (step.kind == StepKind::kBranch) DemandWhatBranchesWatch(step, uses);
    const bool reshapes =
        step.kind == StepKind::kAlias && node.op->traits().aliasing == Aliasing::kReshape;

    std::vector<ValueIndex> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      if (id == kOmitted) {
        inputs.push_back(kNone);
      } else if ((uses[i] == Use::kShape || (reshapes && i == 0)) && home_.contains(id)) {
        inputs.push_back(home_.at(id));  // Either side will do, so spare the copy.
      } else {
        inputs.push_back(Bring(id, node.on_device && uses[i] != Use::kValue));
      }
    }

    std::vector<ValueIndex> outputs;
    for (const ValueId id : node.outputs) {
      if (id == kOmitted) {
        outputs.push_back(kNone);
      } else if (step.kind == StepKind::kAlias) {
        const ValuePlan source = plan_.values[inputs[0]];
        outputs.push_back(Define(id, source.location, AllocKind::kAlias));
        plan_.values.back().base = source.base;
        plan_.values.back().strided = !reshapes;
      } else {
        outputs.push_back(Define(id, LocationOn(node.on_device), OutputKind(step.kind)));
      }
    }
    if (step.kind != StepKind::kAlias && step.kind != StepKind::kDynamic &&
        step.kind != StepKind::kShapes) {
      step.scratch = AddValue(absl::StrCat("scratch of ", node.description), {DataType::kUint8},
                              LocationOn(node.on_device), OutputKind(step.kind));
    }
    AddStep(std::move(step), inputs, uses, outputs);
  }

  StepKind KindOf(const Step& step) const {
    const LoadedNode& node = *step.node;
    switch (node.kind) {
      case NodeKind::kTensors:
        if (GivesOnlyShapes(node)) return StepKind::kShapes;
        return CanAlias(node) ? StepKind::kAlias : StepKind::kCompute;
      case NodeKind::kBindTime:
        return StepKind::kBindTime;
      case NodeKind::kIf:
        return std::ranges::all_of(step.subplans, IsStatic) ? StepKind::kBranch
                                                            : StepKind::kDynamic;
      default:
        return StepKind::kDynamic;
    }
  }

  // Whether binding alone gives the shape of every fetch and the size of every buffer.
  static bool IsStatic(const SequentialExecutionPlan& plan) {
    return plan.segments.size() == 1 &&
           std::ranges::all_of(plan.values, [](const ValuePlan& v) { return v.type.is_tensor(); });
  }

  bool CanAlias(const LoadedNode& node) const {
    const Aliasing aliasing = node.op->traits().aliasing;
    if (!plan_.options.reuse || aliasing == Aliasing::kNone) return false;
    if (aliasing == Aliasing::kReshape) return true;
    const Readers& readers = readers_.at(node.outputs[0]);
    return !readers.dense && !(node.on_device ? readers.on_host : readers.on_device);
  }

  static AllocKind OutputKind(StepKind kind) {
    if (kind == StepKind::kBindTime) return AllocKind::kBindTime;
    if (kind == StepKind::kShapes) return AllocKind::kShape;
    return kind == StepKind::kDynamic ? AllocKind::kOwned : AllocKind::kArena;
  }

  // Binding an If binds a branch, so it reads the condition and all that either branch would.
  static void DemandWhatBranchesWatch(const Step& step, std::vector<Use>& uses) {
    uses[0] = Use::kValue;
    size_t input = 1;
    for (const SequentialExecutionPlan& branch : step.subplans) {
      for (const ValueIndex feed : branch.feeds) {
        if (std::ranges::count(branch.segments[0].watched, feed) > 0) uses[input] = Use::kValue;
        ++input;
      }
    }
  }

  // A fetch is computed straight into the caller's memory if it can be, and else copied there.
  void AddFetch(ValueId id, bool on_device) {
    if (!model_.values[id].type.is_tensor()) {
      plan_.fetches.push_back(home_.at(id));
      return;
    }
    ValueIndex value = Bring(id, on_device && !model_.values[id].weight_shape);
    const Location location = LocationOn(on_device);
    if (plan_.values[value].kind != AllocKind::kArena || plan_.values[value].location != location) {
      value = AddCopy(value, location);
    }
    plan_.values[value].kind = AllocKind::kFetch;
    const Step& producer = plan_.steps[plan_.values[value].producer];
    plan_.segments[producer.segment].fetches.push_back(static_cast<int32_t>(plan_.fetches.size()));
    plan_.fetches.push_back(value);
  }

  // The value on that side of the bus. It is copied there the first time that it is asked for.
  ValueIndex Bring(ValueId id, bool on_device) {
    if (const auto found = sides_.find({id, on_device}); found != sides_.end())
      return found->second;
    const LoadedValue& loaded = model_.values[id];
    ValueIndex value = kNone;
    if (loaded.weight_shape) {
      const Location location = LocationOn(on_device);
      value = AddValue(loaded.name, loaded.type, location, AllocKind::kWeight);
      const Weight* const weight = loaded.weight[location];
      plan_.weights.emplace_back(value, Tensor::Dense(loaded.type.element, *loaded.weight_shape,
                                                      weight != nullptr ? weight->data : nullptr));
    } else {
      // Host steps read pinned memory as it is.
      value = AddCopy(home_.at(id), on_device ? Location::kDevice : Location::kPinned);
    }
    return sides_[{id, on_device}] = value;
  }

  // The bus is crossed from pinned memory only. That also keeps the addresses in a device's region
  // fixed while the caller's change.
  ValueIndex AddCopy(ValueIndex from, Location to) {
    if (plan_.values[from].location == Location::kHost && to == Location::kDevice) {
      from = AddCopy(from, Location::kPinned);
    }
    const ValuePlan source = plan_.values[from];
    const std::string name = plan_.names.name(from);
    const ValueIndex copy = AddValue(name, source.type, to, AllocKind::kArena);
    const bool on_device = source.location == Location::kDevice || to == Location::kDevice;
    AddStep({.kind = StepKind::kCopy, .on_device = on_device}, {from}, {Use::kDense}, {copy});
    return copy;
  }

  void AddStep(Step step, const std::vector<ValueIndex>& inputs, const std::vector<Use>& uses,
               const std::vector<ValueIndex>& outputs) {
    const auto index = static_cast<StepIndex>(plan_.steps.size());
    for (size_t i = 0; step.kind != StepKind::kDynamic && i < inputs.size(); ++i) {
      if (inputs[i] != kNone && !KnownWhileBinding(inputs[i], uses[i])) {
        plan_.segments.push_back({.begin = index});
        watched_.clear();
      }
    }
    Segment& segment = plan_.segments.back();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == kNone || uses[i] != Use::kValue) continue;
      const AllocKind kind = plan_.values[inputs[i]].kind;
      if (kind == AllocKind::kWeight || kind == AllocKind::kBindTime) continue;
      if (watched_.insert(inputs[i]).second) segment.watched.push_back(inputs[i]);
    }

    step.segment = static_cast<int32_t>(plan_.segments.size() - 1);
    step.first_argument = static_cast<int32_t>(plan_.arguments.size());
    step.input_count = static_cast<int32_t>(inputs.size());
    step.output_count = static_cast<int32_t>(outputs.size());
    plan_.arguments.insert(plan_.arguments.end(), inputs.begin(), inputs.end());
    plan_.arguments.insert(plan_.arguments.end(), outputs.begin(), outputs.end());
    plan_.uses.insert(plan_.uses.end(), uses.begin(), uses.end());
    plan_.uses.resize(plan_.arguments.size());
    plan_.ForEachWritten(step, [&](ValueIndex value) { plan_.values[value].producer = index; });
    plan_.steps.push_back(std::move(step));
    segment.end = index + 1;
  }

  // Whether what `use` needs of a value exists when the current segment is bound.
  bool KnownWhileBinding(ValueIndex value, Use use) const {
    const StepIndex producer = plan_.values[value].producer;
    if (producer < plan_.segments.back().begin) return true;
    const StepKind kind = plan_.steps[producer].kind;
    return use == Use::kValue ? kind == StepKind::kBindTime : kind != StepKind::kDynamic;
  }

  ValueIndex Define(ValueId id, Location location, AllocKind kind) {
    const ValueIndex value =
        AddValue(model_.values[id].name, model_.values[id].type, location, kind);
    return home_[id] = sides_[{id, location == Location::kDevice}] = value;
  }

  ValueIndex AddValue(std::string_view name, ValueType type, Location location, AllocKind kind) {
    const ValueIndex value = plan_.names.Add(name);
    plan_.values.push_back({.type = type, .location = location, .kind = kind, .base = value});
    return value;
  }

  const LoadedModel& model_;
  SequentialExecutionPlan plan_;
  std::unordered_map<ValueId, Readers> readers_;
  std::unordered_map<ValueId, ValueIndex> home_;  // Where a value is fed or made.
  std::map<std::pair<ValueId, bool>, ValueIndex> sides_;
  std::unordered_set<ValueIndex> watched_;  // By the current segment.
};

}  // namespace

Signature UsualSignature(const LoadedGraph& graph) {
  Signature signature = {.feeds = std::vector(graph.inputs.size(), Memory::kHost)};
  for (int i = 0; i < std::ssize(graph.outputs); ++i) {
    signature.fetches.push_back({i, Memory::kHost});
  }
  return signature;
}

SequentialExecutionPlan CompilePlan(const LoadedModel& model, const LoadedGraph& graph,
                                    const Signature& signature, const PlanOptions& options) {
  return Scheduled(StepBuilder(model, options).Build(graph, signature));
}

}  // namespace tenon
