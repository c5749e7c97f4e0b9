#include "core/session/memory_recorder.h"

#include <atomic>
#include <string>
#include <vector>

#include "core/common/files.h"
#include "core/common/log.h"
#include "core/framework/footprint.h"
#include "core/session/memory_page.h"
#include "core/session/memory_trace.h"

namespace tenon {
namespace {

std::atomic<int> recorders = 0;

void Write(const std::string& path, const std::string& text) {
  const absl::Status status = WriteFile(path, text);
  if (!status.ok()) Log(Severity::kWarning, status.message());
}

}  // namespace

MemoryRecorder::MemoryRecorder(const std::filesystem::path& folder)
    : stem_(folder / absl::StrCat("memory_profile_", recorders++)) {}

void MemoryRecorder::Record(const ExecutionFrame& frame, const WeightStore& weights) {
  std::vector<std::string> lines;
  size_t bytes = 0;
  for (const Location location : kLocations) {
    const size_t fixed = frame.ArenaBytes(location, frame.plan().segments.size());
    const size_t dynamic = frame.memory().dynamic_bytes()[location];
    if (location != Location::kHost && fixed + dynamic == 0) continue;
    for (const auto& [how, amount] : {std::pair("statically", fixed), {"dynamically", dynamic}}) {
      lines.push_back(absl::StrCat("ExecutionFrame ", how, " allocates ", amount, " bytes for ",
                                   LocationName(location)));
      Log(Severity::kVerbose, "[Memory] ", lines.back());
    }
    bytes += fixed + dynamic;
  }

  const std::lock_guard lock(mutex_);
  if (most_bytes_ >= bytes) return;
  most_bytes_ = bytes;
  const MemoryMap map = MapOf(frame, weights);
  Write(stem_.native() + ".json", MemoryTrace(map));
  Write(stem_.native() + ".html", MemoryPage(map, "A recorded request", lines));
}

}  // namespace tenon
