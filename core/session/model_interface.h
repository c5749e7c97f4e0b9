#pragma once

#include <atomic>
#include <cstddef>
#include <string_view>
#include <vector>

#include "core/common/tensor.h"
#include "core/framework/loaded_model.h"
#include "core/framework/ort_value_name_idx_map.h"
#include "core/graph/graph.h"
#include "tenon/model_info.h"
#include "tenon/ort_value.h"

namespace tenon {

// A model's inputs and outputs as its file declares them, and the checks that follow from that.
class ModelInterface {
 public:
  // The weights of `loaded` must have been filled, and must outlive the result.
  static ModelInterface Of(const Model& model, const LoadedModel& loaded);

  const std::vector<ValueInfo>& inputs() const { return inputs_; }
  const std::vector<ValueInfo>& required_inputs() const { return required_; }
  const std::vector<ValueInfo>& overridable_inputs() const { return overridable_; }
  const std::vector<ValueInfo>& outputs() const { return outputs_; }
  const ModelMetadata& metadata() const { return metadata_; }

  // What an input is when it is not fed; may have no value.
  const OrtValue& default_of(size_t input) const { return defaults_[input]; }

  absl::StatusOr<int> FindInput(std::string_view name) const;
  absl::StatusOr<int> FindOutput(std::string_view name) const;

  absl::Status CheckFeed(size_t input, const OrtValue& value) const;
  absl::Status CheckFeedShape(size_t input, const Dims& shape) const;

  // Files get their outputs' shapes wrong, so this only logs, once for each output.
  void WarnIfUndeclared(size_t output, const Dims& shape) const;

 private:
  std::vector<ValueInfo> inputs_;
  std::vector<ValueInfo> required_;
  std::vector<ValueInfo> overridable_;
  std::vector<ValueInfo> outputs_;
  ModelMetadata metadata_;
  std::vector<OrtValue> defaults_;
  OrtValueNameIdxMap input_names_;
  OrtValueNameIdxMap output_names_;
  mutable std::vector<std::atomic<bool>> warned_;
};

}  // namespace tenon
