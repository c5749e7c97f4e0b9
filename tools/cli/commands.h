// The subcommands of `tenon`. Each returns the exit status, or throws.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tenon/session.h"

namespace tenon::cli {

// What every subcommand takes.
struct ModelFlags {
  std::filesystem::path path;
  SessionOptions session;
  bool json = false;
};

struct RequestFlags {
  ModelFlags model;
  std::vector<std::string> inputs;   // FILE or NAME=FILE.
  std::vector<std::string> dims;     // NAME=N.
  std::vector<std::string> outputs;  // Empty for all.
};

struct RunFlags : RequestFlags {
  std::filesystem::path folder;  // Where to save the outputs, if anywhere.
};

struct PlanFlags : RequestFlags {
  std::vector<std::string> shapes;  // NAME=1x3x224x224.
  std::optional<size_t> limit;
  std::string largest;  // The dimension to search, if any.
  std::filesystem::path html;
  std::filesystem::path csv;
};

int Run(const RunFlags& flags);
int Plan(const PlanFlags& flags);
int Inspect(const ModelFlags& flags);

}  // namespace tenon::cli
