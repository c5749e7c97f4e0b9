#pragma once

#include <filesystem>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/common/status.h"
#include "core/graph/byte_source.h"
#include "onnx/onnx_pb.h"

namespace tenon {

// Finds the tensors that a model keeps in other files.
//
// Those must be in or below the model's folder, so that a model cannot read the user's other files.
// If the model is itself a symbolic link, as in the Hugging Face cache, links may also lead to the
// folder that it really lies in.
class ExternalData {
 public:
  // An empty path stands for a model that came as bytes.
  explicit ExternalData(std::filesystem::path model) : model_(std::move(model)) {}

  // `expected_bytes` serves where the tensor states no length.
  absl::StatusOr<ByteSource> Find(const onnx::TensorProto& tensor, size_t expected_bytes);

  // Of each file that has been opened, in order.
  const std::vector<std::string>& versions() const { return versions_; }

 private:
  absl::StatusOr<std::filesystem::path> Resolve(std::string location) const;
  absl::StatusOr<ByteSource> Open(const std::string& location);

  std::filesystem::path model_;
  std::unordered_map<std::string, ByteSource> files_;
  std::vector<std::string> versions_;
};

}  // namespace tenon
