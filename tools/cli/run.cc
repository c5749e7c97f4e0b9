// `tenon run`: one request, with its outputs printed or saved.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <system_error>
#include <type_traits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/common/dispatch.h"
#include "tools/cli/commands.h"
#include "tools/cli/feeds.h"
#include "tools/cli/numpy.h"
#include "tools/cli/print.h"
#include "tools/cli/progress.h"
#include "tools/program.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kElementsShown = 8;
constexpr size_t kMaxStemLength = 100;

struct Output {
  ValueInfo info;
  OrtValue value;
  std::vector<fs::path> files;  // If it was saved, one for each of its tensors.

  bool is_list() const { return value.is_sequence() || value.is_map(); }

  // A map counts as two: its keys and its values.
  std::vector<OrtValue> tensors() const {
    std::vector<OrtValue> all;
    for (const OrtValue& part : value.is_sequence() ? value.elements() : std::span(&value, 1)) {
      if (part.is_tensor()) all.push_back(part);
      if (part.is_map()) all.insert(all.end(), {part.map_keys(), part.map_values()});
    }
    return all;
  }
};

InferenceSession Load(const ModelFlags& flags) {
  const Progress progress("Loading");
  return InferenceSession(flags.path, flags.session);
}

Feeds Gather(const InferenceSession& session, const RunFlags& flags) {
  const Progress progress("Reading the inputs");
  Feeds feeds = ReadFeeds(session.inputs(), session.overridable_initializers(), flags.inputs);
  if (!flags.inputs.empty() && flags.dims.empty()) return feeds;
  for (const std::string& name : MakeMissingFeeds(session, flags.dims, feeds.values)) {
    const OrtValue& value = feeds.values.at(name);
    std::cerr << Printable(absl::StrCat("Made up input \"", name, "\" as ", value.type(),
                                        ToString(value.shape())))
              << '\n';
  }
  return feeds;
}

std::vector<Output> Compute(const InferenceSession& session, const NamedValues& feeds,
                            const RunFlags& flags) {
  Progress progress("Running");
  RunOptions options;
  // Counting steps would keep a device from queueing them.
  const bool on_host = std::ranges::all_of(flags.model.session.providers,
                                           [](const auto& one) { return one.name == "cpu"; });
  if (progress.visible() && on_host) {
    options.on_step = [&](const StepRecord& /*step*/) { progress.CountStep(); };
  }
  const std::vector<OrtValue> values = session.Run(feeds, flags.outputs, options);
  const std::vector<ValueInfo>& all = session.outputs();
  std::vector<Output> outputs;
  outputs.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    outputs.push_back({flags.outputs.empty()
                           ? all[i]
                           : *std::ranges::find(all, flags.outputs[i], &ValueInfo::name),
                       values[i]});
  }
  return outputs;
}

// A name that stays inside the folder, is not hidden, and differs in more than letter case from
// those in `taken`, which it joins.
std::string FileNameFor(std::string stem, std::set<std::string>& taken) {
  for (char& c : stem) {
    if (!absl::ascii_isalnum(c) && c != '.' && c != '-') c = '_';
  }
  if (stem.find_first_not_of(".-") != 0) stem.insert(0, "_");
  std::string name = stem;
  for (int number = 2; !taken.insert(absl::AsciiStrToLower(name)).second; ++number) {
    name = absl::StrCat(stem, "_", number);
  }
  return name + ".npy";
}

void Save(const fs::path& folder, std::span<const fs::path> inputs, std::vector<Output>& outputs) {
  const Progress progress("Saving");
  // A file that was read as an input is not overwritten.
  const auto is_input = [&](const fs::path& file) {
    std::error_code ignored;
    return std::ranges::any_of(
        inputs, [&](const fs::path& input) { return fs::equivalent(input, file, ignored); });
  };
  std::set<std::string> taken;
  for (Output& output : outputs) {
    for (const OrtValue& tensor : output.tensors()) {
      std::string stem = output.info.name.substr(0, kMaxStemLength);
      if (output.is_list()) absl::StrAppend(&stem, ".", output.files.size());
      fs::path file = folder / FileNameFor(stem, taken);
      while (is_input(file)) file = folder / FileNameFor(stem, taken);
      ThrowIfError(WriteNpy(tensor, file));
      output.files.push_back(std::move(file));
    }
  }
}

// JSON has no numbers for these, and Python's float() and JavaScript's Number() read these words.
Json FromFloat(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

// The first `limit` elements, in row-major order.
Json Elements(const OrtValue& tensor, size_t limit) {
  Json elements = Json::array();
  if (tensor.type() == DataType::kString) {
    for (const std::string_view text : tensor.strings()) {
      if (elements.size() < limit) elements.push_back(text);
    }
    return elements;
  }
  ThrowIfError(Dispatch(AllTypes(), tensor.type(), [&]<typename T>() {
    const std::span<const T> values = tensor.values<const T>();
    for (const T value : values.first(std::min(limit, values.size()))) {
      if constexpr (std::is_integral_v<T>) {
        elements.push_back(value);
      } else {
        elements.push_back(FromFloat(hwy::ConvertScalarTo<double>(value)));
      }
    }
    return absl::OkStatus();
  }));
  return elements;
}

Json ToJson(const Output& output) {
  Json tensors = Json::array();
  for (const OrtValue& tensor : output.tensors()) {
    Json entry = {{"shape", std::vector(tensor.shape().begin(), tensor.shape().end())}};
    if (output.files.empty()) {
      entry["values"] = Elements(tensor, SIZE_MAX);
    } else {
      entry["file"] = output.files[tensors.size()].native();
    }
    tensors.push_back(std::move(entry));
  }
  Json result = output.value.is_tensor() ? std::move(tensors[0]) : Json::object();
  if (output.is_list()) result["tensors"] = std::move(tensors);
  result["name"] = output.info.name;
  result["type"] = ToString(output.info.type);
  return result;
}

std::string Preview(const OrtValue& tensor) {
  std::vector<std::string> words;
  for (const Json& element : Elements(tensor, kElementsShown + 1)) {
    if (element.is_number_float()) {
      words.push_back(absl::StrCat(element.get<double>()));
    } else {
      words.push_back(element.is_string() ? element.get<std::string>() : element.dump());
    }
  }
  if (words.size() > kElementsShown) words.back() = "...";
  return absl::StrJoin(words, " ");
}

void AddRows(const Output& output, Table& table) {
  const std::string& name = output.info.name;
  const std::vector<OrtValue> tensors = output.tensors();
  if (tensors.empty()) table.push_back({name, ToString(output.info.type), "empty"});
  for (size_t i = 0; i < tensors.size(); ++i) {
    table.push_back({output.is_list() ? absl::StrCat(name, "[", i, "]") : name,
                     absl::StrCat(tensors[i].type(), ToString(tensors[i].shape())),
                     output.files.empty() ? Preview(tensors[i]) : output.files[i].native()});
  }
}

}  // namespace

int Run(const RunFlags& flags) {
  const InferenceSession session = Load(flags.model);
  const Feeds feeds = Gather(session, flags);
  // Made first, so that a wrong path does not waste the run.
  if (!flags.folder.empty()) fs::create_directories(flags.folder);

  const auto start = std::chrono::steady_clock::now();
  std::vector<Output> outputs = Compute(session, feeds.values, flags);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (!flags.folder.empty()) Save(flags.folder, feeds.files, outputs);

  if (flags.model.json) {
    Json report = {{"seconds", time.count()}, {"outputs", Json::array()}};
    for (const Output& output : outputs) report["outputs"].push_back(ToJson(output));
    if (const fs::path trace = session.EndProfiling(); !trace.empty()) {
      report["profile"] = trace.native();
    }
    PrintJson(std::move(report));
  } else {
    Table table;
    for (const Output& output : outputs) AddRows(output, table);
    PrintTable(absl::StrCat("Outputs, after ", std::round(time.count() * 1e5) / 100, " ms"),
               std::move(table));
    FinishProfile(session);
  }
  return 0;
}

}  // namespace tenon::cli
