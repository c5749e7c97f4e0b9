#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace tenon::python {

// Lets other Python threads run for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  // Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack.
  // Through a destructor that would abort the process, so the thread waits for the exit instead.
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

}  // namespace tenon::python
