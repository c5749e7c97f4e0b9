#include "core/ops/pool.h"

#include <algorithm>

#include "core/ops/registry.h"

namespace tenon {

PoolOp::PoolOp(NodeReader& node, Pooling pooling)
    : window_(node),
      pooling_(pooling),
      count_include_pad_(node.Flag("count_include_pad", false)),
      column_major_indices_(node.Flag("storage_order", false)),
      gives_indices_(node.output_count() > 1) {
  if (window_.kernel_shape().empty()) {
    node.Fail(InvalidModel("attribute \"kernel_shape\" is missing"));
  }
}

absl::Status PoolOp::InferTypes(std::span<const ValueType> inputs,
                                std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(Op::InferTypes(inputs, outputs));
  if (outputs.size() > 1) outputs[1] = {DataType::kInt64};
  return absl::OkStatus();
}

absl::Status PoolOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& input = inputs[0].shape;
  TENON_ASSIGN_OR_RETURN(const Window window, Geometry(input));
  std::ranges::fill(outputs, window.OutputShape(input[0], input[1]));
  return absl::OkStatus();
}

absl::Status GlobalPoolOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& input = inputs[0].shape;
  if (input.size() < 2) {
    return InvalidArgument("input ", input, " must have axes for the batch and the channels");
  }
  outputs[0] = input;
  std::fill(outputs[0].begin() + 2, outputs[0].end(), 1);
  return absl::OkStatus();
}

std::span<const OpRow> PoolOps() {
  static constexpr OpRow kRows[] = {
      {"AveragePool", {1, 1}, {1, 1}, New<PoolOp, Pooling::kAverage>},
      {"GlobalAveragePool", {1, 1}, {1, 1}, New<GlobalPoolOp, Pooling::kAverage>},
      {"GlobalMaxPool", {1, 1}, {1, 1}, New<GlobalPoolOp, Pooling::kMax>},
      {"MaxPool", {1, 1}, {1, 2}, New<PoolOp, Pooling::kMax>},
      {"tenon.SumPool", {1, 1}, {1, 1}, New<PoolOp, Pooling::kSum>},
  };
  return kRows;
}

}  // namespace tenon
