#pragma once

#include <functional>
#include <string_view>

namespace tenon {

enum class Severity { kVerbose, kInfo, kWarning, kError };

// Called from any thread, one call at a time. It must not throw or call Tenon.
using LogSink = std::function<void(Severity, std::string_view message)>;

// Replaces the process's sink. An empty function restores the default, which writes to stderr.
void SetLogSink(LogSink sink);

// Drops messages below `severity`. The default is kWarning.
void SetLogSeverity(Severity severity);

}  // namespace tenon
