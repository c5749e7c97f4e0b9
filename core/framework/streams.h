#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "core/framework/kernel.h"

namespace tenon {

// The queues on which one frame runs its regions. Work on one stream runs in order; work on
// different streams is ordered only by events. One thread uses it at a time.
class Streams {
 public:
  virtual ~Streams() = default;

  // Runs a region of the plan, or its last part: calls `issue`, which queues work through the
  // methods below, and returns once every stream is idle, even on failure. Reports the first
  // failure of the region's work.
  //
  // `repeats` promises that `issue` would queue exactly what it did in the last call with this
  // number, addresses and parameters included, so a recording may be played instead.
  virtual absl::Status RunRegion(int number, bool repeats,
                                 absl::FunctionRef<absl::Status()> issue) = 0;

  // The same for an earlier part, except that it need not wait unless it fails. All of a part's
  // work, on any stream, precedes the next part's.
  virtual absl::Status StartPart(int number, bool repeats,
                                 absl::FunctionRef<absl::Status()> issue) {
    return RunRegion(number, repeats, issue);
  }

  // What `context` refers to stays unchanged until the region ends.
  virtual absl::Status Launch(int stream, const Kernel& kernel, ComputeContext context) = 0;

  // Within the provider's own memory, or between that and pinned memory.
  virtual absl::Status Copy(int stream, void* to, const void* from, size_t bytes) = 0;

  // A part records an event at most once, and waits only for those that it has recorded.
  virtual absl::Status Record(int stream, int event) = 0;
  virtual absl::Status Wait(int stream, int event) = 0;
};

}  // namespace tenon
