// From forecasts and counters to the public reports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/framework/forecast.h"
#include "core/framework/memory_map.h"
#include "core/session/model_interface.h"
#include "core/session/sequence_state.h"
#include "tenon/memory.h"

namespace tenon {

// A forecast, and what the request's state holds meanwhile.
struct Prospect {
  std::unique_ptr<Forecast> forecast;
  PerLocation<size_t> state_bytes;

  // `state` may be null.
  static absl::StatusOr<Prospect> Make(std::unique_ptr<Forecast> forecast, const FeedOutline& feeds,
                                       const SequenceState* state);

  // The least limit under which a session loads and then runs the request in this way.
  size_t TotalBytes(const WeightStore& weights) const;
};

// All that is known of a request in advance.
struct Outlook {
  struct Feed {
    std::string name;
    std::string type;  // "float[1,3,224,224]"
  };

  std::vector<Feed> feeds;
  std::map<std::string, Tensor> results;  // By output, without elements.
  MemoryPlan plan;
  MemoryMap map;

  // One self-contained HTML page.
  std::string Page(std::string_view title) const;
};

// The feeds that `plan` reads, from what the caller has said of them. The result points into
// `details`.
absl::StatusOr<FeedOutline> OutlineFeeds(const ModelInterface& interface,
                                         const SequentialExecutionPlan& plan,
                                         const NamedShapes& shapes, const PlanDetails& details);

// Fills in the totals of a plan that has only its devices' other figures.
void AddUpDevices(MemoryPlan& plan);

// `device` may be null.
std::span<const Location> LocationsOf(const Provider* device);
std::string DeviceName(Location location, const Provider* device);
Outlook OutlookOf(const Prospect& prospect, const WeightStore& weights, const Provider* device);
MemoryStats StatsOf(const MemoryCounters& counters, const Provider* device);

// The greatest size up to `most` for which `fits` holds, or 0. Need must grow with size. Small
// sizes may fail, as images do that are smaller than a network's stride; if all do, so does this.
absl::StatusOr<int64_t> LargestThatFits(int64_t most,
                                        absl::FunctionRef<absl::StatusOr<bool>(int64_t)> fits);

}  // namespace tenon
