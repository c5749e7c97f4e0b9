// Operators that pick or place elements by data.
//
// Indices are int32 or int64. One in [-size, 0) counts from the end, and one outside [-size, size)
// is an error. Geometry methods take the node's inputs, and may be called once InferShapes has
// passed.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "core/common/dispatch.h"
#include "core/ops/steering.h"

namespace tenon {

// A dense tensor seen as [outer, size, inner] around one axis.
struct AroundAxis {
  AroundAxis() = default;
  AroundAxis(const Dims& shape, int axis)
      : outer(shape.Product(0, axis)),
        size(shape[axis]),
        inner(shape.Product(axis + 1, shape.size())) {}

  int64_t outer = 0;
  int64_t size = 0;
  int64_t inner = 0;
};

// What every kernel reports for a bad index.
absl::Status IndexOutOfRange(int64_t index, int64_t size);

// How a scatter combines an update with the element that is there.
enum class ScatterReduction { kNone, kAdd, kMul, kMax, kMin };

// Takes data, indices and, if it scatters, updates.
//
// A scatter may overwrite its data only if neither of its other inputs shares those bytes.
class IndexedOp : public Op {
 public:
  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const final;

  ScatterReduction reduction() const { return reduction_; }

 protected:
  explicit IndexedOp(NodeReader& node);

 private:
  ScatterReduction reduction_ = ScatterReduction::kNone;
};

// The output is [outer, indices, inner].
class GatherOp final : public IndexedOp {
 public:
  explicit GatherOp(NodeReader& node) : IndexedOp(node), axis_(node.Int("axis", 0)) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& /*output*/) const override {
    if (axis < Axis(inputs)) return {0};
    return ByBlockIf(Axis(inputs) == 0 && axis < inputs[1].rank(), {1});
  }

  int Axis(Args inputs) const { return *NormalizeAxis(axis_, inputs[0].rank()); }

 private:
  int64_t axis_;
};

// GatherElements and ScatterElements: each index stands for the element of the data at its own
// position, but for the coordinate along the axis.
class ElementsOp final : public IndexedOp {
 public:
  explicit ElementsOp(NodeReader& node) : IndexedOp(node), axis_(node.Int("axis", 0)) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  int Axis(Args inputs) const { return *NormalizeAxis(axis_, inputs[0].rank()); }

 private:
  int64_t axis_;
};

// The data is [batches, dims..., slice], and the indices are [batches, tuples, dims.size()].
// What is gathered or scattered is [batches, tuples, slice].
struct NdGeometry {
  int64_t batches = 0;
  int64_t tuples = 0;
  Dims dims;
  int64_t slice = 0;
};

// GatherND and ScatterND.
class NdOp final : public IndexedOp {
 public:
  explicit NdOp(NodeReader& node) : IndexedOp(node), batch_rank_(node.Int("batch_dims", 0)) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  NdGeometry Geometry(Args inputs) const;

 private:
  int64_t batch_rank_;
};

// k is the outputs' size along the axis. Results are always sorted, the lower index first among
// equals, and NaN counts as the largest value.
class TopKOp final : public Op {
 public:
  explicit TopKOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& output) const override {
    return ByBlockIf(axis < *NormalizeAxis(axis_, output.size()), {0});
  }

  int Axis(Args inputs) const { return *NormalizeAxis(axis_, inputs[0].rank()); }
  bool largest() const { return largest_; }

 private:
  int64_t axis_;
  bool largest_;
  int64_t k_;  // Unless input 1 gives it.
};

// The output is [outer, the true entries of input 1, inner].
class CompressOp final : public Op {
 public:
  explicit CompressOp(NodeReader& node)
      : Op({.value_inputs = {1}}), axis_(node.Find<int64_t>("axis")) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  AroundAxis Geometry(Args inputs) const;

 private:
  std::optional<int64_t> axis_;  // Without one, the data is flattened.
};

// Calls `body(position)` for each element of a dense host tensor that is neither 0 nor -0.
template <typename Body>
absl::Status ForEachNonZero(const Tensor& tensor, Body body) {
  return DispatchOnWidth(tensor.type, [&]<typename T>() {
    const T magnitude = std::numeric_limits<T>::max() >> (IsFloatingPoint(tensor.type) ? 1 : 0);
    const T* elements = tensor.as<T>();
    for (int64_t i = 0, size = tensor.size(); i < size; ++i) {
      if ((elements[i] & magnitude) != 0) body(i);
    }
    return absl::OkStatus();
  });
}

}  // namespace tenon
