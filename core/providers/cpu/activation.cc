#include "core/ops/activation.h"

#include <cmath>
#include <numbers>

#include "core/providers/cpu/elementwise.h"
#include "core/providers/cpu/gate_loops.h"
#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {
namespace {

// Leaves NaN in x as it is.
template <typename T>
T Clip(T x, T low, T high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

double HardSigmoid(double x, double alpha, double beta) { return Clip(alpha * x + beta, 0.0, 1.0); }

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// x times a gate that shuts faster than x grows, so that -inf gives 0.
double Gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }

template <typename Function>
Formula OverDouble(Function function) {
  return Over<double>(DataType::kFloat64, function);
}

// Operands 1 and 2, where a formula takes them, are the operator's alpha and beta.
Formula FormulaOf(UnaryFunction function, DataType type) {
  using enum UnaryFunction;
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  if (type == DataType::kFloat32) {
    if (const Formula tuned = VectorFormula(function); tuned.loop != nullptr) return tuned;
  }
  switch (function) {
    case kAbs:
      return OverNumbers(type, [](auto x) { return Magnitude(x); });
    case kNeg:
      return OverNumbers(type, [](auto x) { return Negated(x); });
    case kSign:
      return OverNumbers(type, []<typename T>(T x) { return x > 0 ? 1 : x < T{0} ? T(-1) : x; });
    case kRelu:
      return OverNumbers(type, []<typename T>(T x) { return x < T{0} ? 0 : x; });
    case kLeakyRelu:
      return OverDouble([](double x, double alpha) { return x < 0 ? alpha * x : x; });
    case kSelu:
      return OverDouble([](double x, double alpha, double beta) {
        return beta * (x < 0 ? alpha * std::expm1(x) : x);
      });
    case kSigmoid:
      return OverDouble([](double x) { return Sigmoid(x); });
    case kHardSigmoid:
      return OverDouble([](double x, double a, double b) { return HardSigmoid(x, a, b); });
    case kHardSwish:
      return OverDouble([](double x, double a, double b) { return x * HardSigmoid(x, a, b); });
    case kSoftplus:
      return OverDouble(
          [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); });
    case kTanh:
      return OverDouble([](double x) { return std::tanh(x); });
    case kGelu:
      return OverDouble([](double x) { return Gated(x, std::erfc(-x / sqrt2) / 2); });
    case kGeluTanh:
      return OverDouble([](double x) {
        return Gated(x, Sigmoid(2 * sqrt2 * inv_sqrtpi * x * (1 + 0.044715 * x * x)));
      });
    case kErf:
      return OverDouble([](double x) { return std::erf(x); });
    case kExp:
      return OverDouble([](double x) { return std::exp(x); });
    case kLog:
      return OverDouble([](double x) { return std::log(x); });
    case kSqrt:
      return OverDouble([](double x) { return std::sqrt(x); });
    case kReciprocal:
      return OverDouble([](double x) { return 1 / x; });
    case kSin:
      return Over<float, double>(type, [](auto x) { return std::sin(x); });
    case kCos:
      return Over<float, double>(type, [](auto x) { return std::cos(x); });
    case kFloor:
      return OverDouble([](double x) { return std::floor(x); });
    case kCeil:
      return OverDouble([](double x) { return std::ceil(x); });
    case kRound:
      return OverDouble([](double x) { return std::nearbyint(x); });
    case kNot:
      return ScalarFormula<bool>([](bool x) { return !x; });
    case kIsNaN:
      return OverDouble([](double x) { return std::isnan(x); });
    case kIsInf:
      return Over<float, double>(type, [](auto x, auto positive, auto negative) {
        return std::isinf(x) && (x > 0 ? positive : negative) != 0;
      });
    case kRare:
      break;
  }
  __builtin_unreachable();
}

KernelOr MakeUnary(const KernelInfo& info) {
  const auto& op = info.op_as<UnaryOp>();
  return NewElementwiseKernel(info, FormulaOf(op.function(), ComputedType(info.input_type(0))),
                              {0, op.alpha(), op.beta()});
}

// Elements of any type are converted to T and back.
template <auto kFunction, typename T = double>
KernelOr MakeRare(const KernelInfo& info) {
  return NewElementwiseKernel(info, ScalarFormula<T>(kFunction));
}

KernelOr MakeClip(const KernelInfo& info) {
  const auto& op = info.op_as<ClipOp>();
  const DataType type = ComputedType(info.input_type(0));
  const Formula formula =
      type == DataType::kFloat32
          ? VectorFormula(TernaryFunction::kClip)
          : OverNumbers(type, [](auto x, auto low, auto high) { return Clip(x, low, high); });
  return NewElementwiseKernel(info, formula, {0, op.low(), op.high()});
}

KernelOr MakeGate(const KernelInfo& info) {
  const auto& op = info.op_as<GateOp>();
  return NewElementwiseKernel(info, VectorFormula(op.function()), {0, op.constant()});
}

}  // namespace

std::span<const KernelRow> ActivationKernels() {
  static constexpr KernelRow kRows[] = {
      {"Abs", MakeUnary},
      {"Acos", MakeRare<[](double x) { return std::acos(x); }>},
      {"Acosh", MakeRare<[](double x) { return std::acosh(x); }>},
      {"Asin", MakeRare<[](double x) { return std::asin(x); }>},
      {"Asinh", MakeRare<[](double x) { return std::asinh(x); }>},
      {"Atan", MakeRare<[](double x) { return std::atan(x); }>},
      {"Atanh", MakeRare<[](double x) { return std::atanh(x); }>},
      {"BitwiseNot", MakeRare<[](uint64_t x) { return ~x; }, uint64_t>},
      {"Ceil", MakeUnary},
      {"Clip", MakeClip},
      {"Cos", MakeUnary},
      {"Cosh", MakeRare<[](double x) { return std::cosh(x); }>},
      {"Elu", MakeUnary},
      {"Erf", MakeUnary},
      {"Exp", MakeUnary},
      {"Floor", MakeUnary},
      {"Gelu", MakeUnary},
      {"HardSigmoid", MakeUnary},
      {"HardSwish", MakeUnary},
      {"IsInf", MakeUnary},
      {"IsNaN", MakeUnary},
      {"LeakyRelu", MakeUnary},
      {"Log", MakeUnary},
      {"Neg", MakeUnary},
      {"Not", MakeUnary},
      {"Reciprocal", MakeUnary},
      {"Relu", MakeUnary},
      {"Round", MakeUnary},
      {"Selu", MakeUnary},
      {"Sigmoid", MakeUnary},
      {"Sign", MakeUnary},
      {"Sin", MakeUnary},
      {"Sinh", MakeRare<[](double x) { return std::sinh(x); }>},
      {"Softplus", MakeUnary},
      {"Sqrt", MakeUnary},
      {"Tan", MakeRare<[](double x) { return std::tan(x); }>},
      {"Tanh", MakeUnary},
      {"com.microsoft.BiasGelu", MakeGate},
      {"com.microsoft.FastGelu", MakeGate},
      {"com.microsoft.Gelu", MakeUnary},
      {"com.microsoft.QuickGelu", MakeGate},
      {"tenon.GatedSilu", MakeGate},
  };
  return kRows;
}

}  // namespace tenon::cpu
