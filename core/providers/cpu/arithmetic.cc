#include "core/ops/arithmetic.h"

#include <functional>
#include <vector>

#include "core/common/text.h"
#include "core/providers/cpu/elementwise.h"
#include "core/providers/cpu/kernels.h"

namespace tenon::cpu {
namespace {

using enum BinaryFunction;

Formula FormulaOf(BinaryFunction function, DataType type) {
  if (type == DataType::kFloat32) {
    if (const Formula tuned = VectorFormula(function); tuned.loop != nullptr) return tuned;
  }
  switch (function) {
    case kAdd:
      return OverNumbers(type, [](auto a, auto b) { return Plus(a, b); });
    case kSub:
      return OverNumbers(type, [](auto a, auto b) { return Minus(a, b); });
    case kMul:
      return OverNumbers(type, [](auto a, auto b) { return Times(a, b); });
    case kDiv:
      return OverNumbers(type, [](auto a, auto b) { return Quotient(a, b); });
    case kPow:
      return Over<int64_t, double>(type, [](auto a, auto b) { return Power(a, b); });
    case kMod:
      return Over<int64_t, uint64_t>(type, [](auto a, auto b) { return Modulo(a, b); });
    case kFmod:
      return OverNumbers(type, [](auto a, auto b) { return Remainder(a, b); });
    case kPRelu:
      return OverNumbers(type,
                         []<typename T>(T x, T slope) { return x < T{0} ? Times(x, slope) : x; });
    case kMax:
      return OverNumbers(type, [](auto a, auto b) { return MaxOrNaN(a, b); });
    case kMin:
      return OverNumbers(type, [](auto a, auto b) { return MinOrNaN(a, b); });
    case kMean:
      return Over<double>(type, [](double a, double b, double count) { return (a + b) / count; });
    case kEqual:
      return OverNumbers(type, std::equal_to());
    case kGreater:
      return OverNumbers(type, std::greater());
    case kGreaterOrEqual:
      return OverNumbers(type, std::greater_equal());
    case kLess:
      return OverNumbers(type, std::less());
    case kLessOrEqual:
      return OverNumbers(type, std::less_equal());
    case kAnd:
      return Over<bool>(type, std::logical_and());
    case kOr:
      return Over<bool>(type, std::logical_or());
    case kXor:
      return Over<bool>(type, std::not_equal_to());
    case kBitwiseAnd:
      return Over<uint64_t>(type, std::bit_and<uint64_t>());
    case kBitwiseOr:
      return Over<uint64_t>(type, std::bit_or<uint64_t>());
    case kBitwiseXor:
      return Over<uint64_t>(type, std::bit_xor<uint64_t>());
    case kShiftLeft:
      return Over<uint64_t>(type, [](uint64_t a, uint64_t b) { return b < 64 ? a << b : 0; });
    case kShiftRight:
      return Over<uint64_t>(type, [](uint64_t a, uint64_t b) { return b < 64 ? a >> b : 0; });
  }
  __builtin_unreachable();
}

// Folds three or more inputs into the output, with a pass for each after the first.
class FoldKernel : public Kernel {
 public:
  FoldKernel(BinaryFunction function, DataType type)
      : Kernel({.strided_inputs = InputSet::All()}),
        pass_(PassOf(function == kMean ? kAdd : function, type)),
        last_pass_(PassOf(function, type)) {}

  absl::Status Prepare(PrepareContext& context) const override {
    const Tensor& output = context.outputs[0];
    auto& nests = context.params<Nests>();
    nests.clear();
    for (int i = 1; i < context.inputs.size(); ++i) {
      nests.push_back({output.shape,
                       {StridesWithin(i == 1 ? context.inputs[0] : output, output),
                        StridesWithin(context.inputs[i], output), Dims::Filled(output.rank(), 0)}});
    }
    return absl::OkStatus();
  }

  absl::Status Compute(const ComputeContext& context) const override {
    const int64_t count = context.inputs.size();
    void* output = context.outputs[0].data;
    for (int i = 1; i < count; ++i) {
      const void* so_far = i == 1 ? context.inputs[0].data : output;
      (i + 1 < count ? pass_ : last_pass_)
          .Apply(context.params<Nests>()[i - 1], {so_far, context.inputs[i].data, &count}, output,
                 *context.threads);
    }
    return absl::OkStatus();
  }

 private:
  using Nests = std::vector<Elementwise::Nest>;

  static Elementwise PassOf(BinaryFunction function, DataType type) {
    return {FormulaOf(function, ComputedType(type)), {type, type, DataType::kInt64}, type};
  }

  Elementwise pass_;
  Elementwise last_pass_;  // Mean divides here, by its third operand.
};

KernelOr MakeBinary(const KernelInfo& info) {
  const BinaryFunction function = info.op_as<BinaryOp>().function();
  const DataType type = info.input_type(0);
  if (!info.has_input(1)) return NewElementwiseKernel(info, Formula());
  if (type == DataType::kString) {
    return NewElementwiseKernel(
        info, ScalarFormula<Text, Text>([](Text a, Text b) { return a.view() == b.view(); }));
  }
  if (info.has_input(2)) return NewKernel<FoldKernel>(function, type);
  constexpr double kInputsOfMean = 2;
  return NewElementwiseKernel(info, FormulaOf(function, ComputedType(type)), {0, 0, kInputsOfMean});
}

// Base and exponent may differ in type. Unless they are computed alike, double holds both.
KernelOr MakePow(const KernelInfo& info) {
  const DataType base = ComputedType(info.input_type(0));
  const DataType exponent = ComputedType(info.input_type(1));
  DataType type = base == exponent ? base : DataType::kFloat64;
  if (!IsFloatingPoint(exponent)) type = IsFloatingPoint(base) ? base : DataType::kInt64;
  return NewElementwiseKernel(info, FormulaOf(kPow, type));
}

// Where only moves elements, so one formula serves all the types of a width.
KernelOr MakeWhere(const KernelInfo& info) {
  const DataType type = info.output_type(0);
  TENON_ASSIGN_OR_RETURN(
      Formula formula, DispatchOnWidth(type, []<typename T>() -> absl::StatusOr<Formula> {
        if constexpr (sizeof(T) == sizeof(float)) {
          return VectorFormula(TernaryFunction::kWhere);
        } else {
          return ScalarFormula<bool, T, T>([](bool first, T a, T b) { return first ? a : b; });
        }
      }));
  formula.operands = {DataType::kBool, type, type};
  formula.result = type;
  return NewElementwiseKernel(info, formula);
}

}  // namespace

std::span<const KernelRow> ArithmeticKernels() {
  static constexpr KernelRow kRows[] = {
      {"Add", MakeBinary},       {"And", MakeBinary},
      {"BitShift", MakeBinary},  {"BitwiseAnd", MakeBinary},
      {"BitwiseOr", MakeBinary}, {"BitwiseXor", MakeBinary},
      {"Div", MakeBinary},       {"Equal", MakeBinary},
      {"Greater", MakeBinary},   {"GreaterOrEqual", MakeBinary},
      {"Less", MakeBinary},      {"LessOrEqual", MakeBinary},
      {"Max", MakeBinary},       {"Mean", MakeBinary},
      {"Min", MakeBinary},       {"Mod", MakeBinary},
      {"Mul", MakeBinary},       {"Or", MakeBinary},
      {"PRelu", MakeBinary},     {"Pow", MakePow},
      {"Sub", MakeBinary},       {"Sum", MakeBinary},
      {"Where", MakeWhere},      {"Xor", MakeBinary},
  };
  return kRows;
}

}  // namespace tenon::cpu
