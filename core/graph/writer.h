// From a Model to an .onnx file.
#pragma once

#include <cstddef>
#include <filesystem>

#include "core/common/status.h"
#include "core/graph/graph.h"

namespace tenon {

// Writes a file that ReadModel opens again. An optimized model may use Tenon's own operators, which
// other runtimes lack. Weights beyond the first `max_embedded_bytes` go to "PATH.data".
//
// Files are replaced only once they are complete, so `path` may be the model's own source.
absl::Status WriteModel(const Model& model, const std::filesystem::path& path,
                        size_t max_embedded_bytes = size_t{1} << 30);

}  // namespace tenon
