#pragma once

#include "core/ops/node_reader.h"
#include "core/ops/op.h"
#include "core/ops/window.h"

namespace tenon {

enum class Pooling { kMax, kAverage, kSum };

// MaxPool, AveragePool and tenon.SumPool.
class PoolOp : public Op {
 public:
  PoolOp(NodeReader& node, Pooling pooling);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& /*output*/) const override {
    return ByBlockIf(axis == 0 && !gives_indices_, {0});
  }

  absl::StatusOr<Window> Geometry(const Dims& input) const {
    return window_.Resolve(input, window_.kernel_shape());
  }

  Pooling pooling() const { return pooling_; }
  // Whether an average also divides by the taps that fall on padding. Those beyond it never count.
  bool count_include_pad() const { return count_include_pad_; }
  // Whether MaxPool's Indices number each channel's plane with the first spatial axis fastest.
  bool column_major_indices() const { return column_major_indices_; }

 private:
  WindowAttributes window_;
  Pooling pooling_;
  bool count_include_pad_;
  bool column_major_indices_;
  bool gives_indices_;  // They count through the batch.
};

// GlobalMaxPool and GlobalAveragePool: one value for each channel of [N,C,...].
class GlobalPoolOp : public Op {
 public:
  GlobalPoolOp(NodeReader& /*node*/, Pooling pooling) : pooling_(pooling) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& /*output*/) const override {
    return ByBlockIf(axis == 0, {0});
  }

  Pooling pooling() const { return pooling_; }

 private:
  Pooling pooling_;
};

}  // namespace tenon
