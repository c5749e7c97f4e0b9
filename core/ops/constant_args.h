#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/common/status.h"
#include "core/common/tensor.h"
#include "core/graph/graph.h"
#include "core/ops/op.h"

namespace tenon {

// The tensors of a node whose inputs are all constants and whose outputs are typed as tensors, for
// work on it while the model loads. The model and the node must outlive it.
class ConstantArgs {
 public:
  // Reads the operator's value inputs and applies its shape rule. No other tensor gets data.
  // `max_bytes` bounds all the memory that this object hands out.
  static absl::StatusOr<ConstantArgs> Infer(const Model& model, const Node& node, const Op& op,
                                            size_t max_bytes);

  ConstantArgs(ConstantArgs&&) = default;

  Args inputs() const { return {tensors_.data(), inputs_}; }
  Args outputs() const { return {tensors_.data(), outputs_}; }

  // Each gives one tensor its data, unless it has some or is omitted.
  absl::Status ReadInput(int position);
  absl::Status AllocateOutput(int position);

  // Zeroed memory, aligned to a cache line, that lasts as long as this object.
  absl::StatusOr<std::byte*> Allocate(size_t bytes);

 private:
  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  ConstantArgs(const Model& model, const Node& node, size_t max_bytes);

  const Model& model_;
  const Node& node_;
  size_t room_;
  std::vector<Tensor> tensors_;
  std::vector<int32_t> inputs_;
  std::vector<int32_t> outputs_;
  std::vector<std::vector<CacheLine>> blocks_;
};

}  // namespace tenon
