#include "core/framework/allocation_planner.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>

namespace tenon {
namespace {

// Conflicts are listed pair by pair, which takes the square of the number of live buffers.
constexpr size_t kMostAlive = 512;

class AllocationPlanner {
 public:
  AllocationPlanner(SequentialExecutionPlan& plan, const StepOrder& order)
      : plan_(plan),
        order_(order),
        users_(plan.values.size()),
        outlasts_steps_(plan.values.size()) {}

  void Plan() {
    FindUsers();
    for (ValueIndex value = 0; value < std::ssize(plan_.values); ++value) SettleLifetime(value);
    SpillCrowds();
    for (Segment& segment : plan_.segments) {
      for (StepIndex step = segment.begin; plan_.options.reuse && step < segment.end; ++step) {
        FindOverwritableInputs(segment, step);
      }
      for (const Location location : kLocations) FindConflicts(segment, location);
    }
  }

 private:
  // A view keeps its base alive, so a group dies at the last read of any member.
  void FindUsers() {
    for (const Segment& segment : plan_.segments) {
      for (const Region& region : segment.regions) {
        for (const StepIndex index : region.steps) AddUser(index);
      }
    }
    for (const ValueIndex fetch : plan_.fetches) outlasts_steps_[fetch] = true;
    // Binding has no place in the order of the run, after which what it reads could be freed.
    for (const Step& step : plan_.steps) {
      if (step.in_a_region() && step.kind != StepKind::kAlias) continue;
      plan_.ForEachRead(step, [&](int i, ValueIndex value) {
        if (plan_.use(step, i) == Use::kValue) outlasts_steps_[plan_.values[value].base] = true;
      });
    }
  }

  void AddUser(StepIndex index) {
    const Step& step = plan_.steps[index];
    if (step.kind == StepKind::kAlias) return;
    plan_.ForEachRead(
        step, [&](int, ValueIndex value) { users_[plan_.values[value].base].push_back(index); });
    plan_.ForEachWritten(step, [&](ValueIndex value) { users_[value].push_back(index); });
  }

  void SettleLifetime(ValueIndex index) {
    ValuePlan& value = plan_.values[index];
    if (value.kind != AllocKind::kArena && value.kind != AllocKind::kOwned) return;
    if (outlasts_steps_[index]) {
      value.kind = AllocKind::kOwned;
      return;
    }
    value.last_use = users_[index].back();
    Step& last = plan_.steps[value.last_use];
    if (!plan_.options.pattern || last.segment != plan_.steps[value.producer].segment) {
      value.kind = AllocKind::kOwned;
    }
    if (value.kind == AllocKind::kOwned) last.releases.push_back(index);
  }

  // A value that finds the arena full is allocated by itself. Steps on several streams cannot do
  // that.
  void SpillCrowds() {
    std::vector<size_t> deaths(plan_.steps.size());
    size_t alive = 0;
    for (const Segment& segment : plan_.segments) {
      for (const Region& region : segment.regions) {
        if (region.streams > 1 || segment.regions.size() > 1) continue;
        for (const StepIndex index : region.steps) {
          plan_.ForEachWritten(plan_.steps[index], [&](ValueIndex written) {
            ValuePlan& value = plan_.values[written];
            if (value.kind != AllocKind::kArena) return;
            if (alive < kMostAlive) {
              ++alive;
              ++deaths[value.last_use];
            } else {
              value.kind = AllocKind::kOwned;
              plan_.steps[value.last_use].releases.push_back(written);
            }
          });
          alive -= deaths[index];
        }
      }
    }
  }

  void FindOverwritableInputs(Segment& segment, StepIndex index) {
    const Step& step = plan_.steps[index];
    const bool copies = step.kind == StepKind::kCopy && !step.on_device;
    if ((step.kind != StepKind::kCompute && !copies) || plan_.outputs(step)[0] == kNone) return;
    ValuePlan& output = plan_.values[plan_.outputs(step)[0]];
    // A device's libraries count on the arena's alignment, which the caller's memory may lack.
    const bool host_fetch = output.kind == AllocKind::kFetch && output.location == Location::kHost;
    if (output.kind != AllocKind::kArena && !host_fetch) return;

    output.joins = copies || step.node->kernel->traits().joins_inputs;
    const InputSet allowed =
        output.joins ? InputSet::All() : step.node->op->traits().in_place_inputs;
    // Through another alias, this very step might read an element that it has already written.
    std::unordered_map<ValueIndex, ValueIndex> only_alias;
    plan_.ForEachRead(step, [&](int position, ValueIndex input) {
      const auto [known, is_first] = only_alias.try_emplace(plan_.values[input].base, input);
      if (!allowed.contains(position) || known->second != input || (output.joins && !is_first)) {
        known->second = kNone;
      }
    });
    plan_.ForEachRead(step, [&](int, ValueIndex candidate) {
      const ValuePlan& input = plan_.values[candidate];
      if (only_alias[input.base] != candidate || input.strided ||
          input.location != output.location || plan_.values[input.base].kind != AllocKind::kArena ||
          BitsPerElement(input.type.element) != BitsPerElement(output.type.element)) {
        return;
      }
      if (std::ranges::all_of(std::views::reverse(users_[input.base]), [&](StepIndex user) {
            return user == index || order_.Precedes(user, index);
          })) {
        output.may_overwrite.push_back(candidate);
      }
    });
    if (!output.may_overwrite.empty()) {
      segment.arenas[output.location].heirs.push_back(plan_.outputs(step)[0]);
    }
  }

  // Two buffers may share bytes only if every use of one is sure to precede the other's first.
  void FindConflicts(Segment& segment, Location location) {
    ArenaPlan& arena = segment.arenas[location];
    std::vector<std::pair<int32_t, int32_t>> pairs;
    std::vector<ValueIndex> alive;
    for (const Region& region : segment.regions) {
      for (const StepIndex index : region.steps) {
        const auto dead = [&](ValueIndex value) {
          return std::ranges::all_of(std::views::reverse(users_[value]),
                                     [&](StepIndex user) { return order_.Precedes(user, index); });
        };
        plan_.ForEachWritten(plan_.steps[index], [&](ValueIndex written) {
          ValuePlan& value = plan_.values[written];
          if (value.kind != AllocKind::kArena || value.location != location) return;
          value.buffer = static_cast<int32_t>(arena.values.size());
          arena.values.push_back(written);
          std::erase_if(alive, [&](ValueIndex other) {
            // On several streams, what is dead for this step may not be for the next.
            if (dead(other)) return region.streams == 1;
            pairs.emplace_back(plan_.values[other].buffer, value.buffer);
            return false;
          });
          if (plan_.options.reuse) alive.push_back(written);  // Else they are laid end to end.
        });
      }
    }
    arena.conflicts = planner::Conflicts(arena.values.size(), pairs);
  }

  SequentialExecutionPlan& plan_;
  const StepOrder& order_;
  std::vector<std::vector<StepIndex>> users_;  // Of each base, in the order of the run.
  std::vector<bool> outlasts_steps_;
};

}  // namespace

void PlanAllocations(SequentialExecutionPlan& plan, const StepOrder& order) {
  AllocationPlanner(plan, order).Plan();
}

}  // namespace tenon
