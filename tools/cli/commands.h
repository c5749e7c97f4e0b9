// The subcommands of `tenon`. Each returns the exit status, or throws.
#pragma once

#include <filesystem>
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

struct RunFlags {
  ModelFlags model;
  std::vector<std::string> inputs;   // FILE or NAME=FILE.
  std::vector<std::string> dims;     // NAME=N.
  std::vector<std::string> outputs;  // Empty for all.
  std::filesystem::path folder;      // Where to save the outputs, if anywhere.
};

int Run(const RunFlags& flags);
int Inspect(const ModelFlags& flags);

}  // namespace tenon::cli
