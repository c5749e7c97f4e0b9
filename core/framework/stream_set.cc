#include "core/framework/stream_set.h"

#include <algorithm>
#include <utility>

#include "core/framework/execution_frame.h"

namespace tenon {
namespace {

// Fewer launches than this cost less than playing a recording of them.
constexpr int kFewestReplayed = 3;

}  // namespace

int StreamSet::StreamCount(bool on_device) const {
  int count = 1;
  for (const Segment& segment : plan_.segments) {
    for (const Region& region : segment.regions) {
      if (region.on_device == on_device) count = std::max(count, region.streams);
    }
  }
  return count;
}

HostStreams& StreamSet::host() {
  if (!host_)
    host_ = std::make_unique<HostStreams>(*pool_, StreamCount(false), plan_.event_count());
  return *host_;
}

absl::StatusOr<Streams*> StreamSet::device() {
  if (!device_) {
    last_runs_.resize(plan_.steps.size());
    TENON_ASSIGN_OR_RETURN(device_, provider_->MakeStreams(StreamCount(true), plan_.event_count()));
  }
  return device_.get();
}

bool StreamSet::Unchanged(StepIndex index, const ExecutionFrame& frame) {
  constexpr int64_t kNoWork = -2;
  const Step& step = plan_.steps[index];
  LastRun& last = last_runs_[index];
  const int64_t binding = frame.HasWork(index) ? frame.binding_of(index) : kNoWork;
  bool same = std::exchange(last.binding, binding) == binding;
  if (binding == kNoWork) return same;

  size_t next = 0;
  const auto compare = [&](const void* address) {
    if (next == last.addresses.size()) last.addresses.emplace_back();
    same &= std::exchange(last.addresses[next++], address) == address;
  };
  plan_.ForEachWritten(step, [&](ValueIndex value) {
    compare(frame.tensors()[value].data);
    if (plan_.values[value].cache != kNone) compare(frame.origins().rows);
  });
  plan_.ForEachRead(step, [&](int i, ValueIndex value) {
    if (plan_.use(step, i) != Use::kValue) compare(frame.tensors()[value].data);
  });
  return same;
}

std::span<const RegionPart> StreamSet::Cut(const Region& region, const ExecutionFrame& frame) {
  const std::span<const StepIndex> steps = region.steps;
  parts_.clear();
  size_t taken = 0;   // Steps before this are in parts.
  size_t steady = 0;  // Steps from this on are unchanged.
  int launches = 0;   // Among those.
  const auto add = [&](size_t end, bool unchanged) {
    if (end > taken) parts_.push_back({steps.subspan(taken, end - taken), unchanged});
    taken = end;
  };
  for (size_t i = 0; i <= steps.size(); ++i) {
    if (i < steps.size() && Unchanged(steps[i], frame)) {
      launches += frame.HasWork(steps[i]);
      continue;
    }
    if (launches >= kFewestReplayed || i - steady == steps.size()) {
      add(steady, false);
      add(i, true);
    }
    steady = i + 1;
    launches = 0;
  }
  add(steps.size(), false);

  for (RegionPart& part : parts_) {
    part.repeats &= last_runs_[part.number()].part_size == part.steps.size();
    Forget(part.steps);
    last_runs_[part.number()].part_size = part.steps.size();
  }
  return parts_;
}

void StreamSet::Forget(std::span<const StepIndex> steps) {
  for (const StepIndex index : steps) last_runs_[index].part_size = 0;
}

}  // namespace tenon
