// The command lines of onnx_test_runner and perf_test, which are those of ONNX Runtime's programs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tenon/session.h"
#include "tools/perf_inputs.h"
#include "tools/tolerance.h"

namespace tenon {

struct RunnerFlags {
  std::vector<std::filesystem::path> roots;
  std::vector<std::string> names;  // Empty for all cases.
  int concurrent_models = 1;
  int concurrent_runs = 1;
  int repeats = 1;
  std::optional<Tolerance> tolerance;
  bool await_enter = false;
  SessionOptions session;
};

struct PerfFlags {
  std::filesystem::path model;
  std::filesystem::path result_file;  // May be empty.
  bool count_runs = false;            // Stop after `runs` rather than after `seconds`.
  int64_t runs = 1000;
  double seconds = 600;
  int concurrent_runs = 1;
  bool statistics = false;
  bool only_create_session = false;
  bool load_from_memory = false;
  InputOptions inputs;
  SessionOptions session;
};

// Both return nothing after printing the usage for -h, and throw on a mistake. -v takes effect at
// once.
std::optional<RunnerFlags> ParseRunnerFlags(int argc, const char* const* argv);
std::optional<PerfFlags> ParsePerfFlags(int argc, const char* const* argv);

}  // namespace tenon
