#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "tenon/session.h"

namespace tenon {

struct InputOptions {
  bool generate = false;
  int64_t seed = -1;  // -1 draws other numbers each time.
  std::map<std::string, int64_t> size_by_name;
  std::map<std::string, int64_t> size_by_denotation;
  std::vector<NamedShapes> groups;
};

// Floats lie in [0, 1]. Integers are zero, since they may be indices.
OrtValue GenerateTensor(DataType type, const std::vector<int64_t>& shape, std::mt19937_64& random);

// The requests that perf_test cycles through: at least one, and one for each group of shapes.
//
// If they are generated, a free dimension without a size is 1. Otherwise the requests are those
// data sets beside `model` that have the wanted shapes. Throws tenon::Error.
std::vector<NamedValues> MakeRequests(const InferenceSession& session,
                                      const std::filesystem::path& model,
                                      const InputOptions& options);

}  // namespace tenon
