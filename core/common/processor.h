// What the system lets this process and this thread do with the CPU.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

namespace tenon {

// The processors in this thread's affinity mask, or fewer if the cgroup's quota cannot feed them.
int AvailableProcessors();

// The tightest CPU quota on this process's cgroup or its ancestors, in processors, rounded up.
// Reads cgroup v1 and v2 from the file system under `root`.
std::optional<int> CgroupProcessorQuota(const std::filesystem::path& root = "/");

// Logs a warning if the system refuses.
void PinThisThread(std::span<const int> processors);

// While it lives, this thread reads and writes denormal floats as zero, if `enabled`.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool enabled);
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  std::optional<uint64_t> saved_control_;
};

}  // namespace tenon
