#include "tools/profile.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace tenon {
namespace {

using nlohmann::json;
using Arguments = std::span<const StepRecord::Argument>;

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

// Readers of ONNX Runtime's traces expect numbers as strings.
json Describe(const StepRecord& step) {
  return {{"op_name", step.op_type},
          {"provider", step.provider},
          {"node_index", std::to_string(step.index)},
          {"activation_size", BytesOf(step.inputs, /*weights=*/false)},
          {"parameter_size", BytesOf(step.inputs, /*weights=*/true)},
          {"output_size", BytesOf(step.outputs, /*weights=*/false)},
          {"thread_scheduling_stats", ""},
          {"input_type_shape", TypesAndShapes(step.inputs)},
          {"output_type_shape", TypesAndShapes(step.outputs)}};
}

int64_t Microseconds(Profile::Clock::duration duration) {
  return std::chrono::duration_cast<std::chrono::microseconds>(duration).count();
}

}  // namespace

Profile::Profile(const std::string& prefix)
    : path_(prefix +
            absl::FormatTime("_%Y-%m-%d_%H-%M-%S.json", absl::Now(), absl::LocalTimeZone())),
      file_(path_) {
  file_ << '[';
  Flush();
}

Profile::~Profile() { file_ << "\n]\n"; }

void Profile::Record(std::string_view name, Clock::time_point start) {
  Write("Session", name, start, Clock::now(), json::object());
}

void Profile::RecordRun(absl::FunctionRef<void(const RunOptions&)> run) {
  const Clock::time_point start = Clock::now();
  Clock::time_point first_start = Clock::time_point::max();
  Clock::time_point last_end = start;
  run({.on_step = [&](const StepRecord& step) {
    first_start = std::min(first_start, step.start);
    last_end = step.end;
    Write("Node", std::string(step.name) + "_kernel_time", step.start, step.end, Describe(step));
  }});
  Write("Session", "SequentialExecutor::Execute", std::min(first_start, last_end), last_end,
        json::object());
  Record("model_run", start);
}

void Profile::Flush() {
  const std::scoped_lock lock(mutex_);
  if (!file_.flush()) throw Error(ErrorCode::kNotFound, "cannot write " + path_.string());
}

void Profile::Write(std::string_view category, std::string_view name, Clock::time_point start,
                    Clock::time_point end, const json& arguments) {
  const json event = {{"cat", category},
                      {"pid", getpid()},
                      {"tid", syscall(SYS_gettid)},
                      {"dur", Microseconds(end - start)},
                      {"ts", Microseconds(start - origin_)},
                      {"ph", "X"},
                      {"name", name},
                      {"args", arguments}};
  // A node's name need not be valid UTF-8.
  const std::string text = event.dump(-1, ' ', false, json::error_handler_t::replace);
  const std::scoped_lock lock(mutex_);
  file_ << separator_ << text;
  separator_ = ",\n";
}

}  // namespace tenon
