#pragma once

#include <string>

#include "core/ops/layout.h"

namespace tenon {

// tenon.Relabel: a view whose axes go by characters, as in Einsum, with '.' for any number of them.
// A character that `from` repeats is a diagonal. One that only one side has is an axis of size 1.
class RelabelOp final : public StridedReadOp {
 public:
  explicit RelabelOp(NodeReader& node);

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  StridedView View(Args inputs, const Dims& shape) const override;

 private:
  absl::StatusOr<StridedRead> Apply(const Tensor& input) const;

  std::string from_;
  std::string to_;
};

}  // namespace tenon
