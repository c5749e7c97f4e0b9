// What the programs share.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "tenon/session.h"

namespace tenon {

// The exit status of ONNX Runtime's programs for every failure.
inline constexpr int kExitFailure = 255;

// Returns what `body` returns. If it throws, prints the message and returns kExitFailure.
int RunProgram(absl::FunctionRef<int()> body);

// Ends the session's profile, if it has one, and says on stderr where it is.
void FinishProfile(const InferenceSession& session);

// Calls `body` with each index below `count`, in order of index, from up to `threads` threads.
// After an exception no further call starts, and the first exception is thrown again.
void ForEachIndex(size_t count, int threads, absl::FunctionRef<void(size_t)> body);

// A size in /proc/self/status, in bytes: "VmHWM" is the peak of resident memory, and "RssAnon"
// what is resident now and belongs to no file. getrusage would include the parent's peak.
size_t ProcessMemory(std::string_view field);

}  // namespace tenon
