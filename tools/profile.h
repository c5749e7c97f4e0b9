#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "tenon/session.h"

namespace tenon {

// A Chrome trace with ONNX Runtime's event names. Events go straight to the file, so a long
// measurement takes no more memory than a short one. Any thread may record.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  // Creates PREFIX_YYYY-MM-DD_HH-MM-SS.json, or throws.
  explicit Profile(const std::string& prefix);
  // Ends the trace, which thus stays readable after a failed run.
  ~Profile();

  // Records something that began at `start` and ends now.
  void Record(std::string_view name, Clock::time_point start);

  // Calls `run` with options that record each step, and records the whole.
  void RecordRun(absl::FunctionRef<void(const RunOptions&)> run);

  // Throws if the file could not be written.
  void Flush();

  const std::filesystem::path& path() const { return path_; }

 private:
  void Write(std::string_view category, std::string_view name, Clock::time_point start,
             Clock::time_point end, const nlohmann::json& arguments);

  const Clock::time_point origin_ = Clock::now();
  std::filesystem::path path_;
  std::mutex mutex_;
  std::ofstream file_;
  std::string_view separator_ = "\n";
};

}  // namespace tenon
