// From a command line to a request's feeds. Functions here throw tenon::Error.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "tenon/session.h"

namespace tenon::cli {

struct Feeds {
  NamedValues values;
  std::vector<std::filesystem::path> files;  // Those that were read.
};

// Each argument is FILE or NAME=FILE. Without NAME, a value goes to the input that the file's
// contents name, else to the one that the file is named after, else to the model's only input.
Feeds ReadFeeds(const InferenceSession& session, std::span<const std::string> arguments);

// Adds the inputs that `feeds` lacks, and returns their names. A free dimension takes its size
// from `dims` (each NAME=N), else from a given input that shares it, else is 1.
std::vector<std::string> MakeMissingFeeds(const InferenceSession& session,
                                          std::span<const std::string> dims, NamedValues& feeds);

}  // namespace tenon::cli
