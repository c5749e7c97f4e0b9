// What the mathematical operators compute. It includes nothing, so that device code can use it.
#pragma once

namespace tenon {

enum class UnaryFunction {
  kRare,  // Only the CPU has it, and the formula stands in the row of its kernel.
  kAbs,
  kNeg,
  kSign,
  kRelu,
  kLeakyRelu,    // x < 0 ? alpha x : x
  kSelu,         // beta (x < 0 ? alpha (e^x - 1) : x). Elu is this with a beta of 1.
  kSigmoid,      // 1 / (1 + e^-x)
  kHardSigmoid,  // alpha x + beta, clamped to [0, 1]
  kHardSwish,    // x HardSigmoid(x)
  kSoftplus,
  kTanh,
  kGelu,
  kGeluTanh,
  kErf,
  kExp,
  kLog,
  kSqrt,
  kReciprocal,
  kSin,
  kCos,
  kFloor,
  kCeil,
  kRound,  // Halves go to the even neighbour.
  kNot,
  kIsNaN,
  kIsInf,  // Detects +inf if alpha is not 0, and -inf if beta is not 0.
};

// Integers wrap on overflow, and their quotient and remainder by zero are zero.
enum class BinaryFunction {
  kAdd,  // Also Sum.
  kSub,
  kMul,
  kDiv,   // Integers round toward zero.
  kPow,   // The exponent may be of another type.
  kMod,   // Integers only. The remainder has the divisor's sign.
  kFmod,  // The remainder has the dividend's sign.
  kPRelu,
  kMax,  // NaN wins, here and in kMin.
  kMin,
  kMean,  // The sum of all the inputs, divided by their number.
  kEqual,
  kGreater,
  kGreaterOrEqual,
  kLess,
  kLessOrEqual,
  kAnd,
  kOr,
  kXor,
  kBitwiseAnd,
  kBitwiseOr,
  kBitwiseXor,
  kShiftLeft,  // Shifting by the width or more gives zero.
  kShiftRight,
};

constexpr bool IsComparison(BinaryFunction function) {
  return function >= BinaryFunction::kEqual && function <= BinaryFunction::kLessOrEqual;
}

// Integers are summed in 64 bits, and the result wraps into their own type. NaN wins in kMax and
// kMin, and the Arg forms point at it. Of no elements, the mean is NaN (0 for integers), kMax and
// kMin give the far end of the type's range, and the Arg forms are an error.
enum class Reduction {
  kSum,
  kMean,
  kMax,
  kMin,
  kProd,
  kL1,
  kL2,
  kSumSquare,
  kLogSum,
  kLogSumExp,
  kArgMax,
  kArgMin,
};

enum class GateFunction {
  kBiasGelu,      // Gelu(x + bias). The bias is a vector along the last axis.
  kBiasGeluTanh,  // The same with Gelu's tanh form.
  kQuickGelu,     // x Sigmoid(alpha x)
  kGatedSilu,     // x Sigmoid(x) up. The two have one shape.
};

}  // namespace tenon
