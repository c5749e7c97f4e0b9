#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnxruntime_test/providers/cpu/reference_math.h"

namespace tenon::test {
namespace {

using enum DataType;

struct Activation {
  NodeCase node;
  double (*plain)(double);
  double absolute = 0;  // Allowed in float where the result may cancel or be cut off.
};

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }
double Clamp01(double x) { return std::clamp(x, 0.0, 1.0); }

std::vector<Activation> Activations() {
  return {
      {{"Abs"}, [](double x) { return std::abs(x); }},
      {{"Neg"}, [](double x) { return -x; }},
      {{"Sign"}, [](double x) { return x == 0  ? 0
                                       : x > 0 ? 1
                                       : x < 0 ? -1
                                               : kNaN; }},
      {{"Relu"}, [](double x) { return std::max(x, 0.0); }},
      {{"LeakyRelu"}, [](double x) { return x < 0 ? x * 0.01F : x; }},
      {{"Elu", {}, {{"alpha", 2.0F}}}, [](double x) { return x < 0 ? 2 * std::expm1(x) : x; }},
      {{"Selu", {}, {{"gamma", 0.5F}}},
       [](double x) { return 0.5 * (x < 0 ? 1.67326319F * std::expm1(x) : x); }},
      {{"Sigmoid"}, Logistic},
      {{"HardSigmoid"}, [](double x) { return Clamp01(x * 0.2F + 0.5); }, 1e-7},
      {{"HardSwish"}, [](double x) { return x * Clamp01(x * (1.0F / 6) + 0.5); }, 2e-7},
      {{"Softplus"}, [](double x) { return x > 50 ? x : std::log1p(std::exp(x)); }},
      {{"Tanh"}, [](double x) { return std::tanh(x); }},
      {{"Gelu"},
       [](double x) { return x == -kInf ? 0 : x / 2 * (1 + std::erf(x / std::numbers::sqrt2)); },
       1e-7},
      {{"Gelu", {}, {{"approximate", "tanh"}}},
       [](double x) {
         const double u = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
         return x == -kInf ? 0 : x / 2 * (1 + std::tanh(u));
       },
       1e-7},
      {{"Erf"}, [](double x) { return std::erf(x); }},
      {{"Exp"}, [](double x) { return std::exp(x); }},
      {{"Log"}, [](double x) { return std::log(x); }},
      {{"Sqrt"}, [](double x) { return std::sqrt(x); }},
      {{"Reciprocal"}, [](double x) { return 1 / x; }},
      {{"Sin"}, [](double x) { return std::sin(x); }},
      {{"Cos"}, [](double x) { return std::cos(x); }},
      {{"Floor"}, [](double x) { return std::floor(x); }},
      {{"Ceil"}, [](double x) { return std::ceil(x); }},
      {{"Round"}, [](double x) { return std::rint(x); }},
  };
}

// A fine grid where the functions curve, every order of magnitude, and the special values.
std::vector<double> Arguments() {
  std::vector<double> arguments = {0, kInf, kNaN, 87.3, 88.72, 88.73, 103, 3.4e38, 8388609};
  for (int i = 0; i < 12 * 128; ++i) arguments.push_back(i / 128.0);
  for (int i = -440; i < 380; ++i) arguments.push_back(std::pow(10, i / 10.0));
  for (size_t i = arguments.size(); i-- > 1;) arguments.push_back(-arguments[i]);
  return arguments;
}

TEST(ActivationTest, MatchesPlainLoopInEveryFloatType) {
  ForEachSimdTarget([] {
    for (const DataType type : kFloatTypes) {
      for (Activation activation : Activations()) {
        activation.node.inputs = {List(type, Arguments())};
        std::vector<double> expected = Doubles(activation.node.inputs[0]);
        std::ranges::transform(expected, expected.begin(), activation.plain);
        const double underflow = type == kFloat16 ? 6e-8 : 2e-38;
        const double absolute = activation.absolute * (type == kFloat64 ? 1e-8 : 1) + underflow;
        EXPECT_TRUE(
            Near(Evaluate(activation.node), List(type, expected), absolute, ToleranceOf(type)))
            << activation.node.op_type << " of " << DataTypeName(type);
      }
    }
  });
}

TEST(ActivationTest, TailGivesTheSameBitsAsWholeVector) {
  ForEachSimdTarget([] {
    const std::vector<double> values = Doubles(RandomTensor(kFloat32, {32}, 1, -3, 3));
    for (Activation activation : Activations()) {
      activation.node.inputs = {List(kFloat32, values)};
      std::vector<double> whole = Doubles(Evaluate(activation.node));
      whole.pop_back();
      activation.node.inputs = {List(kFloat32, {values.begin(), values.end() - 1})};
      EXPECT_TRUE(Near(Evaluate(activation.node), List(kFloat32, whole)))
          << activation.node.op_type;
    }
  });
}

TEST(ActivationTest, ExpReachesTheDenormals) {
  ForEachSimdTarget([] {
    EXPECT_TRUE(Near(Evaluate({"Exp", {List(kFloat32, {-90, -100, -110})}}),
                     List(kFloat32, {std::exp(-90), std::exp(-100), 0}), 1.5e-45));
  });
}

TEST(ActivationTest, Integers) {
  for (const DataType type : kSignedTypes) {
    const OrtValue x = List(type, {-7, 0, 9});
    EXPECT_TRUE(Near(Evaluate({"Abs", {x}}), List(type, {7, 0, 9})));
    EXPECT_TRUE(Near(Evaluate({"Neg", {x}}), List(type, {7, 0, -9})));
    EXPECT_TRUE(Near(Evaluate({"Sign", {x}}), List(type, {-1, 0, 1})));
    EXPECT_TRUE(Near(Evaluate({"Relu", {x}}), List(type, {0, 0, 9})));
    const OrtValue lowest = List(type, {-std::ldexp(1, BitsPerElement(type) - 1)});
    EXPECT_TRUE(Near(Evaluate({"Abs", {lowest}}), lowest));
  }
  for (const DataType type : kUnsignedTypes) {
    const OrtValue x = List(type, {0, std::ldexp(1, BitsPerElement(type) - 1)});
    EXPECT_TRUE(Near(Evaluate({"Abs", {x}}), x));
    EXPECT_TRUE(Near(Evaluate({"Sign", {x}}), List(type, {0, 1})));
  }
}

TEST(ActivationTest, Predicates) {
  ForEachSimdTarget([] {
    for (const DataType type : kFloatTypes) {
      const OrtValue x = List(type, {1, kNaN, kInf, -kInf});
      EXPECT_TRUE(Near(Evaluate({"IsNaN", {x}}), List(kBool, {0, 1, 0, 0})));
      EXPECT_TRUE(Near(Evaluate({"IsInf", {x}}), List(kBool, {0, 0, 1, 1})));
      EXPECT_TRUE(Near(Evaluate({"IsInf", {x}, {{"detect_positive", int64_t{0}}}}),
                       List(kBool, {0, 0, 0, 1})));
    }
  });
  EXPECT_TRUE(Near(Evaluate({"Not", {List(kBool, {0, 1})}}), List(kBool, {1, 0})));
}

TEST(ActivationTest, ScalarAndEmptyTensors) {
  EXPECT_TRUE(
      Near(Evaluate({"Neg", {MakeTensor(kFloat32, {}, {2})}}), MakeTensor(kFloat32, {}, {-2})));
  EXPECT_TRUE(Near(Evaluate({"Exp", {MakeTensor(kFloat32, {2, 0}, {})}}),
                   MakeTensor(kFloat32, {2, 0}, {})));
}

TEST(ClipTest, TakesEitherBoundInAnyType) {
  ForEachSimdTarget([] {
    for (const DataType type : {kFloat32, kFloat64, kFloat16, kInt8, kInt64}) {
      const OrtValue x = List(type, {-100, 1, 100});
      const OrtValue low = MakeTensor(type, {}, {-2});
      const OrtValue high = MakeTensor(type, {1, 1}, {6});
      EXPECT_TRUE(Near(Evaluate({"Clip", {x}}), x));
      EXPECT_TRUE(Near(Evaluate({"Clip", {x, low}}), List(type, {-2, 1, 100})));
      EXPECT_TRUE(Near(Evaluate({"Clip", {x, {}, high}}), List(type, {-100, 1, 6})));
      EXPECT_TRUE(Near(Evaluate({"Clip", {x, low, high}}), List(type, {-2, 1, 6})));
      EXPECT_TRUE(Near(Evaluate({"Clip", {x, high, low}}), List(type, {-2, -2, -2})));
    }
  });
}

TEST(ClipTest, TakesAttributesBeforeOpset11) {
  const OrtValue x = List(kFloat32, {-1, kNaN, 7});
  EXPECT_TRUE(Near(Evaluate({"Clip", {x}, {{"min", 0.0F}, {"max", 6.0F}}, 1, 10}),
                   List(kFloat32, {0, kNaN, 6})));
}

TEST(ActivationTest, NamesWhatIsWrong) {
  const OrtValue x = List(kFloat32, {1, 2});
  EXPECT_THAT(RunNode({"Exp", {Ints({1})}}), FailsWith("input 0 is int64"));
  EXPECT_THAT(RunNode({"Not", {x}}), FailsWith("must be a tensor of bool"));
  EXPECT_THAT(RunNode({"Abs", {List(kBool, {1})}}), FailsWith("must hold numbers"));
  EXPECT_THAT(RunNode({"Gelu", {x}, {{"approximate", "fast"}}}), FailsWith("none or tanh"));
  EXPECT_THAT(RunNode({"Clip", {x, x}}), FailsWith("a bound must be a scalar"));
}

}  // namespace
}  // namespace tenon::test
