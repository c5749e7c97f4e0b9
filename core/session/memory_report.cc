#include "core/session/memory_report.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "core/framework/footprint.h"
#include "core/framework/ort_value.h"
#include "core/session/memory_page.h"

namespace tenon {
namespace {

using Sizes = std::map<std::string, int64_t>;

// Those that the caller named, then those of the feeds that have a shape.
absl::StatusOr<Sizes> SizesOfDimensions(std::span<const ValueInfo> inputs, const FeedOutline& feeds,
                                        const PlanDetails& details) {
  Sizes sizes;
  for (const auto& [text, size] : details.dims) {
    TENON_ASSIGN_OR_RETURN(const std::string key, FindDimension(inputs, text));
    if (size < 0) return InvalidArgument("dimension \"", key, "\" cannot be ", size);
    if (sizes.emplace(key, size).first->second != size) {
      return InvalidArgument("dimension \"", key, "\" is given two sizes");
    }
  }
  for (size_t input = 0; input < inputs.size(); ++input) {
    for (int axis = 0; feeds[input] && inputs[input].shape && axis < feeds[input]->rank(); ++axis) {
      sizes.emplace(DimensionKey(inputs[input], axis), feeds[input]->shape[axis]);
    }
  }
  return sizes;
}

absl::StatusOr<Dims> DeclaredShape(const ValueInfo& info, const Sizes& sizes) {
  if (!info.shape) return InvalidArgument("input \"", info.name, "\" needs a shape");
  std::vector<int64_t> shape;
  for (const Dimension& dimension : *info.shape) {
    const std::string key = DimensionKey(info, shape.size());
    if (!dimension.size && !sizes.contains(key)) {
      return InvalidArgument("input \"", info.name, "\" needs a shape, or a size for \"", key,
                             "\"");
    }
    shape.push_back(dimension.size ? *dimension.size : sizes.at(key));
  }
  return Dims(shape);
}

absl::StatusOr<Tensor> WithoutElements(const ValueInfo& info, const Dims& shape) {
  TENON_RETURN_IF_ERROR(At(info.name, ByteSize(info.type.element, shape).status()));
  return Tensor::Dense(info.type.element, shape);
}

absl::Status OutlinePasts(const SequenceState& state, const Sizes& sizes, FeedOutline& feeds) {
  const int64_t batch =
      state.BatchFor([&](size_t input) { return feeds[input] ? &*feeds[input] : nullptr; });
  const std::vector<StatePair>& pairs = state.layout()->pairs;
  for (size_t i = 0; i < pairs.size(); ++i) {
    std::optional<int64_t> length;
    if (pairs[i].length_axis != kNone) {
      const auto given = sizes.find(
          DimensionKey(state.interface().inputs()[pairs[i].input], pairs[i].length_axis));
      if (given != sizes.end()) length = given->second;
    }
    const Tensor& past = feeds[pairs[i].input].emplace(state.Outline(i, batch, length));
    TENON_RETURN_IF_ERROR(ByteSize(past.type, past.shape).status());
  }
  return absl::OkStatus();
}

// For each step: the inner values that are alive at a location, in its arena or not.
std::vector<size_t> InnerBytesAlive(const MemoryMap& map, Location location) {
  std::vector<size_t> changes(map.steps.size() + 1);
  for (const MemoryMap::Buffer& buffer : map.buffers) {
    if (buffer.kind != MemoryMap::Kind::kDynamic || buffer.location != location) continue;
    changes[buffer.first] += buffer.size;
    changes[buffer.last + 1] -= buffer.size;
  }
  std::inclusive_scan(changes.begin(), changes.end(), changes.begin());
  std::vector<size_t> alive = map.LiveBytes(location);
  std::ranges::transform(alive, changes, alive.begin(), std::plus());
  return alive;
}

void DescribePeak(const MemoryMap& map, int32_t step, const Provider* device, MemoryPlan& plan) {
  plan.peak_step = map.steps[step].name;
  for (const MemoryMap::Buffer& buffer : map.buffers) {
    const bool inner =
        buffer.kind == MemoryMap::Kind::kArena || buffer.kind == MemoryMap::Kind::kDynamic;
    if (!inner || step < buffer.first || step > buffer.last) continue;
    plan.peak_tensors.push_back(
        {buffer.name, buffer.type, DeviceName(buffer.location, device), buffer.size});
  }
  std::ranges::stable_sort(plan.peak_tensors, std::greater(), &MemoryPlan::Tensor::bytes);
}

}  // namespace

std::string DeviceName(Location location, const Provider* device) {
  if (location == Location::kHost) return "cpu";
  return absl::StrCat(device->name(), location == Location::kPinned ? "_pinned" : "");
}

std::span<const Location> LocationsOf(const Provider* device) {
  return std::span(kLocations).first(device == nullptr ? 1 : kLocations.size());
}

void AddUpDevices(MemoryPlan& plan) {
  const auto total = [](const DevicePlan& of) {
    return std::max(of.load_bytes,
                    of.weight_bytes + of.arena_bytes + of.output_bytes + of.state_bytes);
  };
  for (auto& [device, part] : plan.devices) {
    part.total_bytes = total(part);
    for (size_t DevicePlan::* figure : std::initializer_list<size_t DevicePlan::*>{
             &DevicePlan::weight_bytes, &DevicePlan::arena_bytes, &DevicePlan::output_bytes,
             &DevicePlan::state_bytes, &DevicePlan::lower_bound_bytes, &DevicePlan::load_bytes}) {
      plan.*figure += part.*figure;
    }
  }
  plan.minimum_bytes = plan.total_bytes = total(plan);
}

std::string Outlook::Page(std::string_view title) const {
  std::vector<std::string> notes;
  notes.reserve(feeds.size() + plan.unplanned.size());
  for (const Feed& feed : feeds) notes.push_back(absl::StrCat(feed.name, ": ", feed.type));
  for (const auto& [step, reason] : plan.unplanned) {
    notes.push_back(absl::StrCat("Not planned: ", step, ": ", reason));
  }
  return MemoryPage(map, title, notes);
}

absl::StatusOr<FeedOutline> OutlineFeeds(const ModelInterface& interface,
                                         const SequentialExecutionPlan& plan,
                                         const NamedShapes& shapes, const PlanDetails& details) {
  const std::vector<ValueInfo>& inputs = interface.inputs();
  FeedOutline feeds(inputs.size());
  for (const auto& [name, dims] : shapes) {
    TENON_ASSIGN_OR_RETURN(const int input, interface.FindInput(name));
    TENON_ASSIGN_OR_RETURN(feeds[input], WithoutElements(inputs[input], Dims(dims)));
    TENON_RETURN_IF_ERROR(interface.CheckFeedShape(input, feeds[input]->shape));
  }
  for (const auto& [name, value] : details.values) {
    TENON_ASSIGN_OR_RETURN(const int input, interface.FindInput(name));
    TENON_RETURN_IF_ERROR(interface.CheckFeed(input, value));
    if (!value.is_tensor()) continue;
    if (feeds[input] && feeds[input]->shape != TensorOf(value).shape) {
      return InvalidArgument("input \"", name, "\" is given the shape ", feeds[input]->shape,
                             " and a value of shape ", TensorOf(value).shape);
    }
    feeds[input] = OutlineOf(value);
  }

  TENON_ASSIGN_OR_RETURN(const Sizes sizes, SizesOfDimensions(inputs, feeds, details));
  const SequenceState* const state = StateAccess::Of(details.state);
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (feeds[input] || plan.feeds[input] == kNone || !inputs[input].type.is_tensor()) continue;
    if (state != nullptr && state->layout()->Feeds(input)) continue;
    if (const OrtValue& fallback = interface.default_of(input); fallback.has_value()) {
      feeds[input] = TensorOf(fallback);
      continue;
    }
    TENON_ASSIGN_OR_RETURN(const Dims shape, DeclaredShape(inputs[input], sizes));
    TENON_ASSIGN_OR_RETURN(feeds[input], WithoutElements(inputs[input], shape));
  }
  if (state != nullptr) TENON_RETURN_IF_ERROR(OutlinePasts(*state, sizes, feeds));
  return feeds;
}

absl::StatusOr<Prospect> Prospect::Make(std::unique_ptr<Forecast> forecast,
                                        const FeedOutline& feeds, const SequenceState* state) {
  const SequentialExecutionPlan& plan = forecast->frame().plan();
  Prospect prospect = {std::move(forecast)};
  if (state == nullptr) return prospect;
  const StateLayout& layout = *state->layout();
  const std::span presents = std::span(plan.fetches).last(layout.pairs.size());
  for (size_t i = 0; i < presents.size(); ++i) {
    const StatePair& pair = layout.pairs[i];
    const Tensor& present = prospect.forecast->frame().tensors()[presents[i]];
    if (pair.slot == kNone) {
      prospect.state_bytes[Location::kHost] += feeds[pair.input]->byte_size();
    } else if (pair.slot == 0 && present.rank() == pair.empty_shape.size()) {
      TENON_RETURN_IF_ERROR(
          state->CheckExtent({present.shape[pair.batch_axis], present.shape[pair.length_axis]}));
      const PerLocation<size_t> cache = state->CacheBytesWith(pair, present);
      for (const Location location : kLocations) prospect.state_bytes[location] += cache[location];
    }
  }
  return prospect;
}

size_t Prospect::TotalBytes(const WeightStore& weights) const {
  return Sum(weights.bytes()) +
         std::max(weights.staging_bytes(), forecast->bytes() + Sum(state_bytes));
}

Outlook OutlookOf(const Prospect& prospect, const WeightStore& weights, const Provider* device) {
  const Forecast& forecast = *prospect.forecast;
  const ExecutionFrame& frame = forecast.frame();
  Outlook outlook = {.map = MapOf(frame, weights)};
  for (const ValueIndex feed : frame.plan().feeds) {
    if (feed == kNone || !frame.plan().values[feed].type.is_tensor()) continue;
    const Tensor& tensor = frame.tensors()[feed];
    outlook.feeds.push_back(
        {frame.plan().names.name(feed), absl::StrCat(tensor.type, tensor.shape)});
  }

  MemoryPlan& plan = outlook.plan;
  std::vector<size_t> alive(outlook.map.steps.size());
  for (const Location location : LocationsOf(device)) {
    const std::vector<size_t> here = InnerBytesAlive(outlook.map, location);
    std::ranges::transform(alive, here, alive.begin(), std::plus());
    DevicePlan& part = plan.devices[DeviceName(location, device)];
    part.weight_bytes = weights.bytes()[location];
    part.arena_bytes = forecast.inner_bytes()[location];
    part.output_bytes = forecast.output_bytes()[location];
    part.state_bytes = prospect.state_bytes[location];
    part.lower_bound_bytes = here.empty() ? 0 : std::ranges::max(here);
    part.load_bytes =
        part.weight_bytes + (location == Location::kHost ? weights.staging_bytes() : 0);
  }
  AddUpDevices(plan);
  plan.unplanned = forecast.unplanned();
  for (const auto& [first, last, size] : outlook.map.regions) {
    plan.regions.push_back({.first_step = outlook.map.steps[first].name,
                            .last_step = outlook.map.steps[last].name,
                            .steps = last - first + 1,
                            .blocks = size.blocks,
                            .blocks_per_slice = size.per_slice,
                            .slices_at_once = size.at_once});
  }
  if (!alive.empty()) {
    const auto peak = static_cast<int32_t>(std::ranges::max_element(alive) - alive.begin());
    DescribePeak(outlook.map, peak, device, plan);
  }
  return outlook;
}

MemoryStats StatsOf(const MemoryCounters& counters, const Provider* device) {
  const MemoryCounters::Reading reading = counters.Read();
  MemoryStats stats = {reading.all};
  for (const Location location : LocationsOf(device)) {
    stats.devices[DeviceName(location, device)] = reading.at[location];
  }
  return stats;
}

absl::StatusOr<int64_t> LargestThatFits(int64_t most,
                                        absl::FunctionRef<absl::StatusOr<bool>(int64_t)> fits) {
  int64_t low = 0;          // Fits, or is too small for the model.
  int64_t high = most + 1;  // Does not fit.
  bool found = false;
  absl::Status first_failure;
  while (high - low > 1) {
    // Doubling first keeps the sizes tried near the answer.
    const int64_t size = std::min(std::max<int64_t>(2 * low, 1), std::midpoint(low, high));
    const absl::StatusOr<bool> result = fits(size);
    first_failure.Update(result.status());
    found |= result.ok() && *result;
    ((result.ok() ? *result : !found) ? low : high) = size;
  }
  if (found) return low;
  if (high > most) TENON_RETURN_IF_ERROR(first_failure);
  return 0;
}

}  // namespace tenon
