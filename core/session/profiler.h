#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/common/status.h"
#include "tenon/session.h"

namespace tenon {

// A Chrome trace with ONNX Runtime's event names. Events go to the file as they come, so a long
// trace takes no more memory than a short one. Thread-safe. A forked child leaves the file alone.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  // Creates PREFIX_YYYY-MM-DD_HH-MM-SS.json, or, if that exists, the same with _2, _3 and so on.
  // Times are counted from `origin`, and events after the first `max_events` are dropped.
  static absl::StatusOr<std::unique_ptr<Profiler>> Create(const std::filesystem::path& prefix,
                                                          Clock::time_point origin,
                                                          size_t max_events = kMaxProfileEvents);
  ~Profiler();

  // False once the trace is full or has ended.
  bool recording() const;

  void Record(std::string_view name, Clock::time_point start, Clock::time_point end);

  // Calls `run` with `options` extended to record each step, and records the whole.
  absl::Status RecordRun(const RunOptions& options,
                         absl::FunctionRef<absl::Status(const RunOptions&)> run);

  // Completes the file and returns its path, which is empty if the trace has ended before.
  absl::StatusOr<std::filesystem::path> End();

 private:
  Profiler(std::filesystem::path path, std::FILE* file, Clock::time_point origin,
           size_t max_events);

  void Append(std::string_view event);
  void Flush();

  const std::filesystem::path path_;
  const Clock::time_point origin_;
  const size_t max_events_;
  const pid_t process_;
  std::atomic<bool> recording_ = true;

  std::mutex mutex_;  // Guards the rest.
  std::FILE* file_;   // Unbuffered, or a forked child would flush it on exit. Null once ended.
  std::string pending_ = "[";
  size_t events_ = 0;
  int write_error_ = 0;
};

}  // namespace tenon
