#include "tools/cli/progress.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <iostream>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tenon::cli {
namespace {

constexpr std::chrono::milliseconds kInterval(250);
constexpr char kEraseLine[] = "\033[K";

}  // namespace

Progress::Progress(std::string task) : task_(std::move(task)) {
  if (isatty(STDERR_FILENO) == 0) return;
  painter_ = std::jthread([this](const std::stop_token& stop) { Paint(stop); });
}

void Progress::Paint(const std::stop_token& stop) const {
  const auto start = std::chrono::steady_clock::now();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any timer;
  bool painted = false;
  while (!timer.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    const auto elapsed = std::chrono::steady_clock::now() - start;
    std::string line =
        absl::StrCat(kEraseLine, task_, ": ", elapsed / std::chrono::seconds(1), " s");
    if (steps_ > 0) absl::StrAppend(&line, ", ", steps_.load(), " steps done");
    // The cursor goes back to the margin, so that a log message replaces the line.
    std::cerr << line + '\r';
    painted = true;
  }
  if (painted) std::cerr << kEraseLine;
}

}  // namespace tenon::cli
