#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/framework/kernel.h"
#include "core/framework/weight_store.h"
#include "core/ops/quantized.h"
#include "core/providers/cpu/converter.h"
#include "core/providers/cpu/quantized_nbits_simd.h"

namespace tenon::cpu {

// Makes panels of the weights, the scales and the zero points as MatMulNBits takes them.
class NBitsPacker {
 public:
  static constexpr std::array kWeightInputs = {MatMulNBitsOp::kB, MatMulNBitsOp::kScales,
                                               MatMulNBitsOp::kZeroPoints};
  // Where each of those starts. The last is null if there are no zero points.
  using Sources = std::array<const std::byte*, kWeightInputs.size()>;

  // For one of the node's matrices.
  NBitsPacker(const KernelInfo& info, int index);

  int Position(int input) const { return MatMulNBitsOp::Position(index_, input); }
  const NBitsRoutines& routines() const { return routines_; }
  const NBitsLayout& layout() const { return layout_; }

  // One panel, of the columns from `first` on.
  void Pack(Sources sources, int64_t first, int64_t columns, std::byte* panel) const;
  // All the panels, of constants whose shapes have been checked.
  const Weight* PackConstants(const KernelInfo& info) const;

 private:
  const NBitsMatrix& MatrixOf(const KernelInfo& info) const;
  NBitsLayout::Zeros ZerosOf(const KernelInfo& info) const;
  void PackFloats(DataType type, const std::byte* from, int64_t columns, std::byte* to) const;

  int index_;
  const NBitsRoutines& routines_;
  NBitsLayout layout_;
  DataType scale_type_;
  DataType zero_type_;
  std::array<int64_t, kWeightInputs.size()> column_bytes_;
  Converter from_float16_{DataType::kFloat16, DataType::kFloat32};
  Converter from_bfloat16_{DataType::kBFloat16, DataType::kFloat32};
};

}  // namespace tenon::cpu
