#include "tools/program.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "tenon/error.h"

namespace tenon {

int RunProgram(absl::FunctionRef<int()> body) {
  try {
    return body();
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return kExitFailure;
  }
}

void FinishProfile(const InferenceSession& session) {
  const std::filesystem::path path = session.EndProfiling();
  if (!path.empty()) std::cerr << "The profile is in " << path.string() << '\n';
}

void ForEachIndex(size_t count, int threads, absl::FunctionRef<void(size_t)> body) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t index = next++; index < count; index = next++) body(index);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < std::min<size_t>(count, threads); ++i) {
    others.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& other : others) other.get();
}

size_t ProcessMemory(std::string_view field) {
  const std::string label = std::string(field) + ":";
  std::ifstream status("/proc/self/status");
  size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == label && status >> kibibytes) return kibibytes << 10;
  }
  throw Error(ErrorCode::kUnavailable, "/proc/self/status does not give " + std::string(field));
}

}  // namespace tenon
