#include "core/session/profiler.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <nlohmann/json.hpp>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/common/log.h"

namespace tenon {
namespace {

using nlohmann::json;
using Arguments = std::span<const StepRecord::Argument>;
using Clock = Profiler::Clock;

// Within a version, events and their fields are only ever added.
constexpr int kVersion = 1;
constexpr size_t kFlushBytes = 64 << 10;

std::string BytesOf(Arguments arguments, bool weights) {
  int64_t total = 0;
  for (const StepRecord::Argument& argument : arguments) {
    int64_t bits = argument.is_weight == weights ? BitsPerElement(argument.type) : 0;
    for (const int64_t size : argument.shape) bits *= size;
    total += bits / 8;
  }
  return std::to_string(total);
}

json TypesAndShapes(Arguments arguments) {
  json list = json::array();
  for (const StepRecord::Argument& argument : arguments) {
    list.emplace_back()[DataTypeName(argument.type)] =
        std::vector(argument.shape.begin(), argument.shape.end());
  }
  return list;
}

// Readers of ONNX Runtime's traces expect numbers as strings, and its names for providers.
json Describe(const StepRecord& step) {
  return {{"op_name", step.op_type},
          {"provider", absl::AsciiStrToUpper(step.provider) + "ExecutionProvider"},
          {"node_index", std::to_string(step.index)},
          {"activation_size", BytesOf(step.inputs, /*weights=*/false)},
          {"parameter_size", BytesOf(step.inputs, /*weights=*/true)},
          {"output_size", BytesOf(step.outputs, /*weights=*/false)},
          {"thread_scheduling_stats", ""},
          {"input_type_shape", TypesAndShapes(step.inputs)},
          {"output_type_shape", TypesAndShapes(step.outputs)}};
}

std::string Event(std::string_view category, std::string_view name, Clock::duration start,
                  Clock::duration length, const json& arguments = json::object()) {
  using std::chrono::duration_cast;
  const json event = {{"cat", category},
                      {"pid", getpid()},
                      {"tid", syscall(SYS_gettid)},
                      {"dur", duration_cast<std::chrono::microseconds>(length).count()},
                      {"ts", duration_cast<std::chrono::microseconds>(start).count()},
                      {"ph", "X"},
                      {"name", name},
                      {"args", arguments}};
  // A node's name need not be valid UTF-8.
  return event.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string LocalTime() {
  const std::time_t now = std::time(nullptr);
  std::tm parts = {};
  std::array<char, 32> text = {};
  std::strftime(text.data(), text.size(), "%Y-%m-%d_%H-%M-%S", localtime_r(&now, &parts));
  return text.data();
}

absl::Status CannotWrite(const std::filesystem::path& path, int error) {
  return absl::NotFoundError(absl::StrCat("cannot write the profile ", path.native(), ": ",
                                          std::generic_category().message(error)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Profiler>> Profiler::Create(const std::filesystem::path& prefix,
                                                           Clock::time_point origin,
                                                           size_t max_events) {
  const std::string stem = absl::StrCat(prefix.native(), "_", LocalTime());
  for (int number = 1;; ++number) {
    const std::string path =
        number == 1 ? stem + ".json" : absl::StrCat(stem, "_", number, ".json");
    if (std::FILE* const file = std::fopen(path.c_str(), "wxe")) {
      return std::unique_ptr<Profiler>(new Profiler(path, file, origin, max_events));
    }
    if (const int error = errno; error != EEXIST) return CannotWrite(path, error);
  }
}

Profiler::Profiler(std::filesystem::path path, std::FILE* file, Clock::time_point origin,
                   size_t max_events)
    : path_(std::move(path)),
      origin_(origin),
      max_events_(max_events),
      process_(getpid()),
      file_(file) {
  std::setvbuf(file_, nullptr, _IONBF, 0);
}

Profiler::~Profiler() {
  if (const absl::Status status = End().status(); !status.ok()) {
    Log(Severity::kError, status.message());
  }
}

bool Profiler::recording() const { return recording_ && getpid() == process_; }

void Profiler::Record(std::string_view name, Clock::time_point start, Clock::time_point end) {
  Append(Event("Session", name, start - origin_, end - start, {{"version", kVersion}}));
}

absl::Status Profiler::RecordRun(const RunOptions& options,
                                 absl::FunctionRef<absl::Status(const RunOptions&)> run) {
  const Clock::time_point start = Clock::now();
  Clock::time_point first_start = Clock::time_point::max();
  Clock::time_point last_end = start;
  RunOptions recorded = options;
  recorded.on_step = [&](const StepRecord& step) {
    first_start = std::min(first_start, step.start);
    last_end = step.end;
    Append(Event("Node", absl::StrCat(step.name, "_kernel_time"), step.start - origin_,
                 step.end - step.start, Describe(step)));
    if (options.on_step) options.on_step(step);
  };
  absl::Status status = run(recorded);
  Record("SequentialExecutor::Execute", std::min(first_start, last_end), last_end);
  Record("model_run", start, Clock::now());
  return status;
}

absl::StatusOr<std::filesystem::path> Profiler::End() {
  if (getpid() != process_) return std::filesystem::path();
  const std::scoped_lock lock(mutex_);
  if (file_ == nullptr) return std::filesystem::path();
  recording_ = false;
  pending_ += "\n]\n";
  Flush();
  if (std::fclose(std::exchange(file_, nullptr)) != 0) write_error_ = errno;
  if (write_error_ != 0) return CannotWrite(path_, write_error_);
  return path_;
}

void Profiler::Append(std::string_view event) {
  const std::scoped_lock lock(mutex_);
  if (!recording_) return;
  absl::StrAppend(&pending_, events_ == 0 ? "\n" : ",\n", event);
  if (pending_.size() >= kFlushBytes) Flush();
  if (++events_ < max_events_) return;
  recording_ = false;
  Log(Severity::kWarning, "the profile ", path_.native(), " is full at ", max_events_,
      " events; later ones are dropped");
}

void Profiler::Flush() {
  if (std::fwrite(pending_.data(), 1, pending_.size(), file_) != pending_.size()) {
    write_error_ = errno;
  }
  pending_.clear();
}

}  // namespace tenon
