#pragma once

#include <optional>

#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// RandomNormal, RandomUniform and their Like forms. With a seed, a loaded model's first run always
// gives the same elements, as does its second, and so on. They are not those of other runtimes.
class RandomOp final : public Op {
 public:
  RandomOp(NodeReader& node, bool is_normal);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  // An element is `offset` plus `scale` times a standard normal, or a uniform from [0, 1).
  const bool is_normal;
  const double offset;
  const double scale;
  const std::optional<float> seed;

 private:
  std::optional<DataType> type_;
  Dims shape_;
};

}  // namespace tenon
