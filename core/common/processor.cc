#include "core/common/processor.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/common/log.h"
#include "core/common/shape.h"

namespace tenon {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero.
uint64_t FloatControl() { return __builtin_ia32_stmxcsr(); }
void SetFloatControl(uint64_t control) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(control)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1 << 24;  // FPCR's FZ.
uint64_t FloatControl() {
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control;
}
void SetFloatControl(uint64_t control) { asm volatile("msr fpcr, %0" : : "r"(control)); }
#endif

// An unlimited group says "max" in v2 and -1 in v1. Neither reads as a positive number.
std::optional<int> QuotaOfGroup(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(DivideRoundingUp(quota, period));
}

}  // namespace

std::optional<int> CgroupProcessorQuota(const std::filesystem::path& root) {
  std::optional<int> tightest;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // hierarchy:controllers:path, with no controllers in v2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && !absl::c_linear_search(controllers, "cpu")) continue;

    std::filesystem::path group = root / "sys/fs/cgroup" / fields[1];
    for (const std::filesystem::path& part : std::filesystem::path(fields[2])) {
      group /= part.relative_path();
      const std::optional<int> quota = QuotaOfGroup(group);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

int AvailableProcessors() {
  cpu_set_t mask;
  const int allowed = sched_getaffinity(0, sizeof(mask), &mask) == 0
                          ? CPU_COUNT(&mask)
                          : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(allowed, CgroupProcessorQuota().value_or(allowed)));
}

void PinThisThread(std::span<const int> processors) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int processor : processors) CPU_SET(processor, &mask);
  if (sched_setaffinity(0, sizeof(mask), &mask) != 0) {
    Log(Severity::kWarning, "cannot pin a thread to CPU ", absl::StrJoin(processors, ","));
  }
}

FlushDenormals::FlushDenormals(bool enabled) {
  if (!enabled) return;
  saved_control_ = FloatControl();
  SetFloatControl(*saved_control_ | kFlushBits);
}

FlushDenormals::~FlushDenormals() {
  if (saved_control_) SetFloatControl(*saved_control_);
}

}  // namespace tenon
