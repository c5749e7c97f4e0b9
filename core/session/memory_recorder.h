#pragma once

#include <cstddef>
#include <filesystem>
#include <mutex>
#include <optional>

#include "core/framework/execution_frame.h"

namespace tenon {

// What a memory-profile build does after each request. It logs the static and dynamic bytes at each
// location, and keeps the session's largest request in `folder`, as memory_profile_RANK.json and
// .html, where RANK counts the recorders of the process from 0. Thread-safe.
class MemoryRecorder {
 public:
  explicit MemoryRecorder(const std::filesystem::path& folder);

  // `frame` has just run. A file that cannot be written costs a warning, not the request.
  void Record(const ExecutionFrame& frame, const WeightStore& weights);

  const std::filesystem::path& stem() const { return stem_; }

 private:
  const std::filesystem::path stem_;
  std::mutex mutex_;
  std::optional<size_t> most_bytes_;
};

}  // namespace tenon
