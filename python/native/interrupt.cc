#include "python/native/interrupt.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace tenon::python {

// Read between all steps, and several times cheaper than steady_clock.
std::chrono::nanoseconds Interruptible::CoarseNow() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

bool Interruptible::ShouldStop() {
  if (interrupted_ || (termination_ != nullptr && termination_->requested)) return true;
  if (std::this_thread::get_id() != caller_ || CoarseNow() < next_check_) return false;
  next_check_ = CoarseNow() + kSignalInterval;

  // Python runs signal handlers on its main thread alone.
  if (syscall(SYS_gettid) != getpid()) return false;
  const nanobind::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return false;
  raised_ = std::make_exception_ptr(nanobind::python_error());
  interrupted_ = true;
  return true;
}

}  // namespace tenon::python
