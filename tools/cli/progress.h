#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <thread>

namespace tenon::cli {

// While it lives, one line on stderr shows a task's elapsed time and finished steps. It shows
// nothing for a short task, or if stderr is no terminal.
class Progress {
 public:
  explicit Progress(std::string task);

  bool visible() const { return painter_.joinable(); }
  void CountStep() { ++steps_; }

 private:
  void Paint(const std::stop_token& stop) const;

  const std::string task_;
  std::atomic<size_t> steps_ = 0;
  std::jthread painter_;
};

}  // namespace tenon::cli
