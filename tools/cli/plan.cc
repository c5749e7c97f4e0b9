// `tenon plan`: the memory that a request will take, worked out without reading the weights.

#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/common/byte_count.h"
#include "core/common/files.h"
#include "core/graph/reader.h"
#include "core/session/session.h"
#include "tools/cli/commands.h"
#include "tools/cli/feeds.h"
#include "tools/cli/packing_csv.h"
#include "tools/cli/print.h"
#include "tools/cli/progress.h"

namespace tenon::cli {
namespace {

constexpr size_t kTensorsShown = 10;

struct Report {
  Outlook outlook;
  std::optional<size_t> limit;
  std::string dimension;  // The one that was searched, if any.
  int64_t largest = 0;

  bool fits() const { return !limit || outlook.plan.total_bytes <= *limit; }
};

std::unique_ptr<Session> Load(const ModelFlags& flags) {
  const Progress progress("Loading");
  SessionOptions options = flags.session;
  options.plan_only = true;
  auto session = Session::Create(ValueOrThrow(ReadModel(flags.path)), options);
  ThrowIfError(At(flags.path.native(), session.status()));
  return *std::move(session);
}

// Gives the size 1 to each free dimension of which nothing was said.
void AssumeTheRest(std::span<const ValueInfo> inputs, const NamedShapes& shapes,
                   PlanDetails& details) {
  std::set<std::string> known;
  std::vector<std::string> wanted;
  for (const ValueInfo& input : inputs) {
    const bool given = shapes.contains(input.name) || details.values.contains(input.name);
    for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      if ((*input.shape)[axis].size) continue;
      if (given) known.insert(DimensionKey(input, axis));
      wanted.push_back(DimensionKey(input, axis));
    }
  }
  for (const std::string& key : wanted) {
    if (known.contains(key) || !details.dims.emplace(key, 1).second) continue;
    std::cerr << Printable(absl::StrCat("Taking \"", key, "\" to be 1; --dim sets it")) << '\n';
  }
}

Report Examine(const PlanFlags& flags) {
  const std::unique_ptr<Session> session = Load(flags.model);
  const ModelInterface& interface = session->interface();
  const std::vector<ValueInfo>& inputs = interface.required_inputs();
  const NamedShapes shapes = ParseShapes(flags.shapes);
  PlanDetails details = {
      .dims = ParseDims(inputs, flags.dims),
      .values = ReadFeeds(inputs, interface.overridable_inputs(), flags.inputs).values,
      .outputs = flags.outputs};

  Report report = {.limit = flags.limit};
  if (!flags.largest.empty()) {
    report.dimension = ValueOrThrow(FindDimension(inputs, flags.largest));
    details.dims[report.dimension] = 1;
  }
  AssumeTheRest(inputs, shapes, details);
  const Progress progress("Planning");
  std::optional<Session::Resize> resize;
  if (!flags.largest.empty()) {
    report.largest =
        ValueOrThrow(session->Largest(report.dimension, flags.limit.value_or(0), shapes, details));
    resize = {report.dimension, std::max<int64_t>(report.largest, 1)};
  }
  report.outlook = ValueOrThrow(session->Foresee(shapes, details, resize, flags.limit));
  return report;
}

// The buffers of the largest arena. One that a step overwrites goes on as the same row, and one
// that is joined into a larger one ends where that begins.
void ExportProblem(const MemoryMap& map, const std::filesystem::path& path) {
  const Location location =
      std::ranges::max(kLocations, {}, [&](Location at) { return map.arena_bytes[at]; });
  std::vector<MemoryMap::Buffer> buffers = map.buffers;
  std::erase_if(buffers, [&](const auto& buffer) {
    return buffer.kind != MemoryMap::Kind::kArena || buffer.location != location;
  });
  std::ranges::stable_sort(buffers, {}, &MemoryMap::Buffer::first);

  PackingProblem problem;
  std::set<std::string> taken;
  std::map<size_t, size_t> latest;  // The row that was last placed at each offset.
  for (const MemoryMap::Buffer& buffer : buffers) {
    const auto size = static_cast<size_t>(RoundUp(buffer.size, AlignmentAt(location)));
    planner::Interval* continued = nullptr;
    for (auto at = latest.lower_bound(buffer.offset);
         at != latest.end() && at->first < buffer.offset + size; ++at) {
      planner::Interval& earlier = problem.intervals[at->second];
      if (earlier.upper <= buffer.first) continue;
      earlier.upper = buffer.first;
      if (earlier.size == size) continued = &earlier;
    }
    if (continued != nullptr) {
      continued->upper = buffer.last + 1;
      continue;
    }
    std::string id = buffer.name;
    for (int number = 2; !taken.insert(id).second; ++number)
      id = absl::StrCat(buffer.name, "#", number);
    latest[buffer.offset] = problem.ids.size();
    problem.ids.push_back(std::move(id));
    problem.intervals.push_back({buffer.first, buffer.last + 1, size});
  }
  WriteProblem(path, problem.ids, problem.intervals);
}

void WritePage(const Outlook& outlook, const PlanFlags& flags) {
  ThrowIfError(WriteFile(flags.html, outlook.Page(flags.model.path.filename().native())));
}

Json ToJson(const DevicePlan& plan) {
  return {{"weight_bytes", plan.weight_bytes},
          {"arena_bytes", plan.arena_bytes},
          {"output_bytes", plan.output_bytes},
          {"state_bytes", plan.state_bytes},
          {"lower_bound_bytes", plan.lower_bound_bytes},
          {"load_bytes", plan.load_bytes},
          {"total_bytes", plan.total_bytes}};
}

Json ToJson(const Report& report) {
  const MemoryPlan& plan = report.outlook.plan;
  Json json = ToJson(plan);
  json["minimum_bytes"] = plan.minimum_bytes;
  json["regions"] = Json::array();
  for (const MemoryPlan::Region& region : plan.regions) {
    json["regions"].push_back({{"first_step", region.first_step},
                               {"last_step", region.last_step},
                               {"steps", region.steps},
                               {"blocks", region.blocks},
                               {"blocks_per_slice", region.blocks_per_slice},
                               {"slices", region.slices()},
                               {"slices_at_once", region.slices_at_once}});
  }
  for (const auto& [name, device] : plan.devices) json["devices"][name] = ToJson(device);
  json["inputs"] = json["peak_tensors"] = json["unplanned"] = Json::array();
  for (const auto& [name, type] : report.outlook.feeds) {
    json["inputs"].push_back({{"name", name}, {"type", type}});
  }
  json["peak_step"] = plan.peak_step;
  for (const auto& [name, type, device, bytes] : plan.peak_tensors) {
    json["peak_tensors"].push_back(
        {{"name", name}, {"type", type}, {"device", device}, {"bytes", bytes}});
  }
  for (const auto& [step, reason] : plan.unplanned) {
    json["unplanned"].push_back({{"step", step}, {"reason", reason}});
  }
  json["complete"] = plan.complete();
  if (report.limit) {
    json["limit_bytes"] = *report.limit;
    json["fits"] = report.fits() && !plan.complete() ? Json() : Json(report.fits());
  }
  if (!report.dimension.empty()) {
    json["largest"] = {{"dimension", report.dimension}, {"size", report.largest}};
  }
  return json;
}

Table FiguresOf(const MemoryPlan& plan) {
  const std::pair<const char*, size_t DevicePlan::*> rows[] = {
      {"weights", &DevicePlan::weight_bytes},
      {"arena", &DevicePlan::arena_bytes},
      {"  lower bound", &DevicePlan::lower_bound_bytes},
      {"outputs", &DevicePlan::output_bytes},
      {"state", &DevicePlan::state_bytes},
      {"peak while loading", &DevicePlan::load_bytes},
      {"total", &DevicePlan::total_bytes}};
  const auto cell = [](size_t bytes) { return absl::StrFormat("%11s", FormatBytes(bytes)); };
  Table table;
  const bool several = plan.devices.size() > 1;
  if (several) {
    table.push_back({"", absl::StrFormat("%11s", "all")});
    for (const auto& [name, device] : plan.devices)
      table[0].push_back(absl::StrFormat("%11s", name));
  }
  for (const auto& [label, figure] : rows) {
    table.push_back({label, cell(plan.*figure)});
    for (const auto& [name, device] : plan.devices) {
      if (several) table.back().push_back(cell(device.*figure));
    }
  }
  if (plan.minimum_bytes < plan.total_bytes)
    table.push_back({"  in the least slices", cell(plan.minimum_bytes)});
  return table;
}

std::string Verdict(const Report& report, size_t limit) {
  const MemoryPlan& plan = report.outlook.plan;
  if (report.largest > 0) {
    return absl::StrCat("The largest ", report.dimension, " that fits in ", FormatBytes(limit),
                        " is ", report.largest, ".");
  }
  if (!report.fits()) {
    return absl::StrCat("It does not fit in ", FormatBytes(limit), ": it is over by ",
                        plan.complete() ? "" : "at least ", FormatBytes(plan.total_bytes - limit),
                        ".");
  }
  return absl::StrCat(plan.complete() ? "It" : "The planned part", " fits in ", FormatBytes(limit),
                      ", with ", FormatBytes(limit - plan.total_bytes), " to spare.");
}

void Print(const Report& report) {
  const MemoryPlan& plan = report.outlook.plan;
  Table inputs;
  for (const auto& [name, type] : report.outlook.feeds) inputs.push_back({name, type});
  Table peak;
  for (const auto& [name, type, device, bytes] : plan.peak_tensors) {
    if (peak.size() == kTensorsShown) {
      peak.push_back({"", absl::StrCat("and ", plan.peak_tensors.size() - kTensorsShown, " more")});
      break;
    }
    peak.push_back({absl::StrFormat("%11s", FormatBytes(bytes)), type, name,
                    plan.devices.size() > 1 ? device : ""});
  }
  Table regions;
  for (const MemoryPlan::Region& region : plan.regions) {
    regions.push_back({absl::StrCat(region.steps, " steps"),
                       absl::StrCat(region.slices(), " slices of ", region.blocks_per_slice),
                       absl::StrCat(region.slices_at_once, " at once"),
                       absl::StrCat("to ", region.last_step)});
  }
  Table unplanned;
  for (const auto& [step, reason] : plan.unplanned) unplanned.push_back({step, reason});

  PrintTable("Inputs", std::move(inputs));
  PrintTable(plan.complete() ? "Memory" : "Memory, at least", FiguresOf(plan));
  PrintTable(absl::StrCat("Alive at the peak, step \"", plan.peak_step, "\""), std::move(peak));
  PrintTable("Sliced", std::move(regions));
  PrintTable("Not planned", std::move(unplanned));
  if (report.limit) std::cout << Printable(Verdict(report, *report.limit)) << '\n';
}

}  // namespace

int Plan(const PlanFlags& flags) {
  const Report report = Examine(flags);
  if (!flags.html.empty()) WritePage(report.outlook, flags);
  if (!flags.csv.empty()) ExportProblem(report.outlook.map, flags.csv);
  if (flags.model.json) {
    PrintJson(ToJson(report));
  } else {
    Print(report);
  }
  return report.fits() ? 0 : 1;
}

}  // namespace tenon::cli
