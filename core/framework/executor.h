#pragma once

#include <chrono>
#include <cstddef>
#include <functional>

#include "core/framework/execution_frame.h"

namespace tenon {

// Applies to a request's frame and to those of its subgraphs.
struct RunControl {
  using Clock = std::chrono::steady_clock;

  std::function<bool()> cancel;
  // Called after each step that does work, before its dead inputs are freed. Steps then run one at
  // a time.
  std::function<void(const ExecutionFrame&, StepIndex, Clock::time_point start)> on_step;

  absl::Status CheckCancel() const {
    return cancel && cancel() ? absl::CancelledError("the request was cancelled")
                              : absl::OkStatus();
  }
};

// Where a request's results go. `fetch` is a position in the plan's fetches.
class FetchSink {
 public:
  virtual ~FetchSink() = default;

  // The address for a plain tensor, asked for as soon as its shape is known. It must be at the
  // fetch's location and overlap no feed.
  virtual absl::StatusOr<void*> AddressFor(size_t fetch, const Tensor& tensor) = 0;

  // A sequence or an optional, which may share elements with the feeds.
  virtual absl::Status Take(size_t fetch, const OrtValue& value) = 0;
};

// Runs one request on a frame whose feeds are set: binds each segment, then runs its regions.
// `parent_scratch`, if given, must hold the pattern of a plan of one segment.
absl::Status Execute(ExecutionFrame& frame, FetchSink& sink, const RunControl& control,
                     std::byte* parent_scratch = nullptr);

}  // namespace tenon
