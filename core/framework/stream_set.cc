#include "core/framework/stream_set.h"

#include <algorithm>
#include <utility>

namespace tenon {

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
  if (!host_) host_ = std::make_unique<HostStreams>(*pool_, StreamCount(false), plan_.event_count);
  return *host_;
}

absl::StatusOr<Streams*> StreamSet::device() {
  if (!device_) {
    TENON_ASSIGN_OR_RETURN(device_, provider_->MakeStreams(StreamCount(true), plan_.event_count));
  }
  return device_.get();
}

bool StreamSet::Repeats(const Region& region, int64_t binding_number,
                        std::span<const Tensor> tensors) {
  LastRun& last = last_runs_[region.number];
  bool same = std::exchange(last.binding_number, binding_number) == binding_number;
  size_t next = 0;
  const auto compare = [&](ValueIndex value) {
    if (next == last.addresses.size()) last.addresses.emplace_back();
    same &= std::exchange(last.addresses[next++], tensors[value].data) == tensors[value].data;
  };
  for (const StepIndex index : region.steps) {
    const Step& step = plan_.steps[index];
    plan_.ForEachWritten(step, compare);
    plan_.ForEachRead(step, [&](int i, ValueIndex value) {
      if (plan_.use(step, i) != Use::kValue) compare(value);
    });
  }
  return same;
}

}  // namespace tenon
