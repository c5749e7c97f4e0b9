#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

#include "python/native/gil.h"
#include "tenon/session.h"

namespace tenon::python {

// The part of Python's RunOptions that a running request reads.
struct Termination {
  std::atomic<bool> requested = false;
};

// Makes one request without the GIL, and stops it between steps when it is terminated or a signal
// handler raises an exception, as Python's does for Ctrl-C.
class Interruptible {
 public:
  // `termination` may be null.
  explicit Interruptible(const Termination* termination) : termination_(termination) {}

  // Calls `request` with the RunOptions to use, and throws what a signal handler raised.
  template <typename Request>
  void Run(const Request& request) {
    try {
      const ReleasedGil released;
      request(RunOptions{.cancel = [this] { return ShouldStop(); }});
    } catch (const Error&) {
      if (!interrupted_) throw;
    }
    if (interrupted_) std::rethrow_exception(raised_);
  }

 private:
  // Taking the GIL from a busy thread takes 5 ms, so it must be rare.
  static constexpr std::chrono::milliseconds kSignalInterval{100};

  static std::chrono::nanoseconds CoarseNow();
  bool ShouldStop();

  const Termination* const termination_;
  const std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::nanoseconds next_check_ = CoarseNow() + kSignalInterval;
  std::exception_ptr raised_;
  std::atomic<bool> interrupted_ = false;
};

}  // namespace tenon::python
