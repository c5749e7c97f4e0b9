#pragma once

#include <cstddef>
#include <filesystem>
#include <unordered_map>
#include <utility>

#include "core/common/status.h"
#include "core/graph/byte_source.h"
#include "core/graph/constant.h"
#include "core/graph/external_data.h"
#include "google/protobuf/arena.h"
#include "onnx/onnx_pb.h"

namespace tenon {

// The messages of an .onnx file, less the large tensor payloads, which are only located.
class ModelFile {
 public:
  // `path` is where external data is looked for; it is empty for a model that came as bytes.
  explicit ModelFile(std::filesystem::path path) : external_(std::move(path)) {}
  ModelFile(const ModelFile&) = delete;
  ModelFile& operator=(const ModelFile&) = delete;

  // Call it once. A failure says what the file is instead, if that can be told.
  absl::Status Parse(const ByteSource& source);

  const onnx::ModelProto& proto() const { return proto_; }
  const ExternalData& external_data() const { return external_; }

  // The tensor must be part of proto(). Asking again gives the same constant, so a function's
  // weights are stored once however often it is called.
  absl::StatusOr<ConstantPtr> Decode(const onnx::TensorProto& tensor);
  absl::StatusOr<ConstantPtr> Decode(const onnx::SparseTensorProto& tensor);

 private:
  absl::StatusOr<ConstantPtr> DecodeAnew(const onnx::TensorProto& tensor);

  // A message whose parsing ran out of memory cannot be destroyed, and one on an arena need not be.
  google::protobuf::Arena arena_;
  onnx::ModelProto& proto_ = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena_);
  ExternalData external_;
  std::unordered_map<const google::protobuf::Message*, ByteSource> payloads_;
  std::unordered_map<const google::protobuf::Message*, ConstantPtr> decoded_;
};

// The failure for a model that nests past kMaxNesting.
absl::Status NestedTooDeeply();

}  // namespace tenon
