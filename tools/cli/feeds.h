// From a command line to a request's feeds. Functions here throw tenon::Error.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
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
Feeds ReadFeeds(std::span<const ValueInfo> required, std::span<const ValueInfo> overridable,
                std::span<const std::string> arguments);

// Each argument is NAME=N. The keys of the result are those of DimensionKey.
using Sizes = std::map<std::string, int64_t, std::less<>>;
Sizes ParseDims(std::span<const ValueInfo> inputs, std::span<const std::string> arguments);

// Each argument is NAME=1x3x224x224 or NAME=[1,3,224,224].
NamedShapes ParseShapes(std::span<const std::string> arguments);

// Adds the inputs that `feeds` lacks, and returns their names. A free dimension takes its size
// from `dims` (each NAME=N), else from a given input that shares it, else is 1.
std::vector<std::string> MakeMissingFeeds(const InferenceSession& session,
                                          std::span<const std::string> dims, NamedValues& feeds);

}  // namespace tenon::cli
