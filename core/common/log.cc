#include "core/common/log.h"

#include <array>
#include <atomic>
#include <iostream>
#include <mutex>
#include <utility>

namespace tenon {
namespace {

std::atomic<Severity> least_severity = Severity::kWarning;

struct Destination {
  std::mutex mutex;
  LogSink sink;
};

Destination& TheDestination() {
  static auto* const destination = new Destination;  // Leaked, for threads that outlive main.
  return *destination;
}

}  // namespace

void SetLogSink(LogSink sink) {
  Destination& destination = TheDestination();
  const std::lock_guard lock(destination.mutex);
  destination.sink = std::move(sink);
}

void SetLogSeverity(Severity severity) { least_severity = severity; }

bool IsLogged(Severity severity) { return severity >= least_severity.load(); }

void WriteLog(Severity severity, std::string_view message) {
  Destination& destination = TheDestination();
  const std::lock_guard lock(destination.mutex);
  if (destination.sink) {
    destination.sink(severity, message);
    return;
  }
  constexpr std::array kNames = {"verbose", "info", "warning", "error"};
  std::cerr << absl::StrCat("tenon ", kNames[static_cast<size_t>(severity)], ": ", message, "\n");
}

}  // namespace tenon
