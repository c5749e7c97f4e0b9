// Operators on integers that stand for real numbers: real = (integer - zero point) * scale.
//
// Elements narrower than a byte are packed into uint8, the earliest in the lowest bits. Geometry
// methods take the node's inputs and check them.
#pragma once

#include <cstdint>
#include <vector>

#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// Element `index` of a packed array.
inline int Unpack(const uint8_t* bytes, int64_t index, int bits) {
  return (bytes[index * bits >> 3] >> (index * bits & 7)) & ((1 << bits) - 1);
}

// Which scale serves each element of a dense tensor, seen as [outer, length, inner].
struct ScaleLayout {
  // Consecutive elements, of which number i takes the scale `first + i * stride`.
  struct Run {
    int64_t count;
    int64_t first;
    int64_t stride;  // 0 or 1.
  };

  // The longest that starts at this element.
  Run RunAt(int64_t element) const;

  int64_t length = 1;
  int64_t inner = 1;
  // The scales are [outer, ceil(length / block_size), inner] or, if this is zero, [length].
  int64_t block_size = 0;
};

// QuantizeLinear and DequantizeLinear.
class LinearQuantizationOp final : public Op {
 public:
  enum class Direction { kQuantize, kDequantize };

  LinearQuantizationOp(NodeReader& node, Direction direction);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args inputs, const Dims& output) const override;

  absl::StatusOr<ScaleLayout> Geometry(Args inputs) const;
  Direction direction() const { return direction_; }
  bool saturates() const { return saturates_; }  // Tiny floats need not.

 private:
  Direction direction_;
  bool saturates_;
  int64_t axis_;
  int64_t block_size_;
  DataType output_type_;  // Undefined if it follows from the inputs.
};

// A [k,n] matrix, stored column by column in blocks that each have a scale and a zero point.
struct NBitsMatrix {
  int64_t blocks() const { return DivideRoundingUp(k, block_size); }
  int64_t column_bytes() const { return blocks() * block_size * bits / 8; }
  // How many elements of this type hold one column's zero points. As uint8, they are packed.
  int64_t ZerosPerColumn(DataType type) const {
    return type == DataType::kUint8 ? DivideRoundingUp(blocks() * bits, 8) : blocks();
  }

  int64_t k;
  int64_t n;
  int bits;
  int64_t block_size;
};

// com.microsoft.MatMulNBits, and tenon.MatMulNBitsAbreast, which multiplies one A by several
// matrices. That has a list for N, all inputs but A for each matrix in turn, and an output for
// each.
class MatMulNBitsOp final : public Op {
 public:
  enum Input { kA, kB, kScales, kZeroPoints, kBlockIndices, kBias };
  static constexpr int kMostMatrices = 3;

  static constexpr int Position(int matrix, int input) { return matrix * kBias + input; }

  explicit MatMulNBitsOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;
  ByBlock InputsAlong(int axis, Args /*inputs*/, const Dims& output) const override {
    return ByBlockIf(axis < output.size() - 1, {kA});
  }

  // For any input but A.
  absl::Status CheckShape(int matrix, int input, DataType type, const Dims& shape) const;

  std::span<const NBitsMatrix> matrices() const { return matrices_; }
  bool allows_int8_activations() const { return allows_int8_activations_; }

 private:
  std::vector<NBitsMatrix> matrices_;
  bool allows_int8_activations_;
};

// com.microsoft.GatherBlockQuantized, on uint8. The data and the zero points are packed along their
// last axis, each row from a new byte. Loading brings int4 and uint4 data to this form.
class GatherBlockQuantizedOp final : public Op {
 public:
  enum Input { kData, kIndices, kScales, kZeroPoints };

  struct Table {
    Dims shape;  // Unpacked.
    int gather_axis = 0;
    ScaleLayout scales;
  };

  explicit GatherBlockQuantizedOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override;

  absl::StatusOr<Table> Geometry(Args inputs) const;
  // For data that has this shape when unpacked.
  absl::StatusOr<Dims> ScalesShape(Dims shape) const;
  int bits() const { return bits_; }

 private:
  int64_t gather_axis_;
  int64_t quantize_axis_;
  int64_t block_size_;
  int bits_;
};

}  // namespace tenon
