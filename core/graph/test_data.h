// The files of ONNX's standard test layout.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/common/status.h"
#include "core/graph/constant.h"
#include "tenon/data_type.h"
#include "tenon/model_info.h"

namespace tenon {

// An input or an expected output. It keeps no hold on its file.
struct StoredValue {
  enum class Kind { kTensor, kMap, kSequence, kSequenceOfMaps, kNothing };

  std::string name;  // May be empty.
  Kind kind = Kind::kTensor;
  std::vector<ConstantPtr> tensors;  // A map has two: its keys and its values.
};

// Reads a TensorProto, MapProto, SequenceProto or OptionalProto. Their bytes do not say which, so
// `declared` does.
absl::StatusOr<StoredValue> ReadValueFile(const std::filesystem::path& file,
                                          const ValueType& declared);

// Reads inputs.pb or outputs.pb: ONNX Runtime's TraditionalMLData messages, each after its length.
// Only those that hold tensors are implemented.
absl::StatusOr<std::vector<StoredValue>> ReadValueListFile(const std::filesystem::path& file);

// What a report says about a model that may not load.
struct ModelOutline {
  std::map<std::string, int64_t> opsets;  // By domain; the default domain is "".
  std::vector<ValueInfo> inputs;          // Those without an initializer. A type may be undefined.
  std::vector<ValueInfo> outputs;
  std::map<std::string, int64_t> operators;  // How many nodes have each.
  std::string only_operator;                 // Empty unless the graph has exactly one node.
};

// Empty if the file cannot be parsed.
ModelOutline ReadModelOutline(const std::filesystem::path& model);

}  // namespace tenon
