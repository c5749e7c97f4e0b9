#include "core/framework/stream_scheduler.h"

#include <algorithm>
#include <functional>

namespace tenon {
namespace {

// Host and device take turns, the host on even ones. Each step goes in the earliest turn of its
// provider that its inputs allow, because every change of turn waits for the device.
void FormRegions(SequentialExecutionPlan& plan, Segment& segment) {
  std::vector<size_t> turns(segment.end - segment.begin);
  for (StepIndex index = segment.begin; index < segment.end; ++index) {
    const Step& step = plan.steps[index];
    if (!step.in_a_region()) continue;
    size_t& turn = turns[index - segment.begin];
    plan.ForEachRead(step, [&](int, ValueIndex value) {
      const StepIndex producer = plan.values[value].producer;
      if (producer >= segment.begin) turn = std::max(turn, turns[producer - segment.begin]);
    });
    if (step.kind != StepKind::kAlias && step.on_device != (turn % 2 == 1)) ++turn;
    segment.regions.resize(std::max(segment.regions.size(), turn + 1));
    segment.regions[turn].on_device = turn % 2 == 1;
    segment.regions[turn].steps.push_back(index);
  }
  std::erase_if(segment.regions, [](const Region& region) { return region.steps.empty(); });
  for (Region& region : segment.regions) region.number = plan.region_count++;
}

int StreamsAllowed(const SequentialExecutionPlan& plan, const Region& region) {
  // A step that runs a frame of its own, or allocates, needs the calling thread.
  const bool needs_caller = std::ranges::any_of(region.steps, [&](StepIndex index) {
    const StepKind kind = plan.steps[index].kind;
    return kind == StepKind::kBranch || kind == StepKind::kDynamic || kind == StepKind::kSliced;
  });
  if (needs_caller) return 1;
  return std::min(kMaxStreams,
                  region.on_device ? plan.options.device_streams : plan.options.host_streams);
}

class RegionScheduler {
 public:
  RegionScheduler(SequentialExecutionPlan& plan, Region& region, StepOrder& order)
      : plan_(plan), region_(region), order_(order), tails_(StreamsAllowed(plan, region), kNone) {}

  void Schedule() {
    int32_t position = 0;
    for (const StepIndex index : region_.steps) {
      Step& step = plan_.steps[index];
      StepOrder::Moment& moment = order_[index];
      moment.region = region_.number;
      moment.position = ++position;
      if (step.kind == StepKind::kAlias) continue;

      const std::vector<StepIndex> producers = ProducersInRegion(step);
      step.stream = moment.stream = ChooseStream(producers);
      region_.streams = std::max(region_.streams, step.stream + 1);
      if (tails_[step.stream] != kNone) Follow(moment, tails_[step.stream]);
      tails_[step.stream] = index;

      for (const StepIndex producer : producers) {
        if (order_.Precedes(producer, index)) continue;
        int32_t& event = plan_.steps[producer].records;
        if (event == kNone) {
          event = plan_.event_count();
          plan_.recorders.push_back(producer);
        }
        step.waits.push_back(event);
        Follow(moment, producer);
      }
    }
  }

 private:
  // Latest first, since waiting for a later step often covers an earlier one.
  std::vector<StepIndex> ProducersInRegion(const Step& step) {
    std::vector<StepIndex> producers;
    plan_.ForEachRead(step, [&](int, ValueIndex value) {
      const StepIndex producer = plan_.values[plan_.values[value].base].producer;
      if (producer == kNone || plan_.steps[producer].kind == StepKind::kBindTime) return;
      if (order_[producer].region == region_.number) producers.push_back(producer);
    });
    std::ranges::sort(producers, std::greater());
    return producers;
  }

  // A chain stays on its stream. A new branch takes the one that has been idle longest.
  int32_t ChooseStream(const std::vector<StepIndex>& producers) const {
    for (const StepIndex producer : producers) {
      const int32_t stream = plan_.steps[producer].stream;
      if (tails_[stream] == producer) return stream;
    }
    return static_cast<int32_t>(std::ranges::min_element(tails_) - tails_.begin());
  }

  void Follow(StepOrder::Moment& moment, StepIndex earlier) {
    const StepOrder::Moment& done = order_[earlier];
    for (int i = 0; i < kMaxStreams; ++i)
      moment.after[i] = std::max(moment.after[i], done.after[i]);
    moment.after[done.stream] = std::max(moment.after[done.stream], done.position);
  }

  SequentialExecutionPlan& plan_;
  Region& region_;
  StepOrder& order_;
  std::vector<StepIndex> tails_;  // The last step on each stream.
};

}  // namespace

StepOrder ScheduleStreams(SequentialExecutionPlan& plan) {
  StepOrder order(plan.steps.size());
  for (Segment& segment : plan.segments) {
    FormRegions(plan, segment);
    for (Region& region : segment.regions) RegionScheduler(plan, region, order).Schedule();
  }
  return order;
}

}  // namespace tenon
