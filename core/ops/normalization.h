// Operators that rescale each element by statistics of its neighbours.
//
// The methods that take shapes may be called only with those that InferShapes accepted.
#pragma once

#include "core/ops/axis_split.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// Output 0 has the type and the shape of input 0, and may overwrite it.
class NormalizationOp : public Op {
 public:
  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;

 protected:
  NormalizationOp() : Op({.in_place_inputs = {0}}) {}
};

// Softmax and LogSoftmax. A line that holds NaN or +inf, or nothing but -inf, becomes NaN, as the
// formula has it; exported attention tests for that.
class SoftmaxOp : public NormalizationOp {
 public:
  SoftmaxOp(NodeReader& node, bool log);

  bool log() const { return log_; }
  AxisSplit Split(const Dims& shape) const;

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& output) const override {
    return ByBlockIf(axis < *NormalizeAxis(axis_, output.size()), {0});
  }

 private:
  bool log_;
  bool flattens_;  // Before opset 13, a line spans all the axes from `axis_` on.
  int64_t axis_;
};

// Brings each row to mean 0 and variance 1, then applies a scale (input 1) and a bias (input 2).
class RowNormalizationOp : public NormalizationOp {
 public:
  float epsilon() const { return epsilon_; }

  // There are `outer` rows of `length` elements.
  virtual AxisSplit Split(const Dims& shape) const = 0;
  // The strides that read a dense scale or bias as though it had the shape of input 0.
  virtual Dims ParameterStrides(const Dims& parameter, int rank) const = 0;

 protected:
  explicit RowNormalizationOp(NodeReader& node) : epsilon_(node.Float("epsilon", 1e-5F)) {}

 private:
  float epsilon_;
};

// The bias is optional, and so are outputs 1 and 2: each row's mean and inverse deviation.
class LayerNormalizationOp : public RowNormalizationOp {
 public:
  explicit LayerNormalizationOp(NodeReader& node);

  AxisSplit Split(const Dims& shape) const override;
  Dims ParameterStrides(const Dims& parameter, int rank) const override;

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const override {
    return ByBlockIf(axis < *NormalizeAxis(axis_, output.size()),
                     BroadcastAlong(axis, inputs, output));
  }

 private:
  int64_t axis_;
  DataType statistics_type_ = DataType::kFloat32;
};

class InstanceNormalizationOp : public RowNormalizationOp {
 public:
  explicit InstanceNormalizationOp(NodeReader& node) : RowNormalizationOp(node) {}

  AxisSplit Split(const Dims& shape) const override;
  Dims ParameterStrides(const Dims& parameter, int rank) const override;

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& /*output*/) const override {
    return ByBlockIf(axis == 0, {0});
  }
};

// Inference only. Inputs 1 to 4 are scale, bias, mean and variance, each of any float type.
class BatchNormalizationOp : public NormalizationOp {
 public:
  explicit BatchNormalizationOp(NodeReader& node);

  float epsilon() const { return epsilon_; }
  // Each of inputs 1 to 4 has `length` elements.
  AxisSplit Split(const Dims& shape) const;

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& /*output*/) const override {
    return ByBlockIf(axis == 0, {0});
  }

 private:
  float epsilon_;
  bool spatial_;  // Opsets 7 and 8 can have parameters for each position, not just each channel.
};

// y = x / (bias + scale * sum of squares)^beta, over the channels from `before` below x's to
// `after` above it that exist.
struct LrnWindow {
  int64_t before = 0;
  int64_t after = 0;
  double scale = 0;
  float bias = 0;
  float beta = 0;
};

class LrnOp : public NormalizationOp {
 public:
  explicit LrnOp(NodeReader& node);

  const LrnWindow& window() const { return window_; }
  static AxisSplit Split(const Dims& shape) { return AxisSplit::Of(shape, 1, 2); }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& /*output*/) const override {
    return ByBlockIf(axis == 0, {0});
  }

 private:
  LrnWindow window_;
};

}  // namespace tenon
