// The innermost loops of elementwise operators, and those of them that Highway runs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/ops/activation.h"
#include "core/ops/arithmetic.h"
#include "tenon/data_type.h"

namespace tenon::cpu {

inline constexpr size_t kMaxOperands = 3;

struct Operand {
  const void* data = nullptr;
  int64_t step = 1;  // 1, or 0 for one element that repeats.
};

// `results` may be the same bytes as an operand.
struct Run {
  std::array<Operand, kMaxOperands> operands;
  void* results;
  int64_t count;
};

using Loop = void (*)(const Run& run);

// A loop with the types that it reads and writes.
struct Formula {
  Loop loop = nullptr;
  std::array<DataType, kMaxOperands> operands{};  // Undefined past the last one.
  DataType result = DataType::kUndefined;
  bool vectorized = false;
};

// Formulas on float for this processor. A function that has none gives a null loop. Operands are
// as in the scalar formulas of activation.cc and arithmetic.cc.
Formula VectorFormula(UnaryFunction function);
Formula VectorFormula(BinaryFunction function);

enum class TernaryFunction { kClip, kWhere, kMulAdd };
Formula VectorFormula(TernaryFunction function);

// Between float and the narrow floats; null for any other pair.
Loop VectorConversion(DataType from, DataType to);

}  // namespace tenon::cpu
