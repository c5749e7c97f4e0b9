#include <algorithm>
#include <cmath>
#include <utility>

#include "onnxruntime_test/providers/cpu/reference_math.h"

namespace tenon::test {
namespace {

using enum DataType;

struct Arithmetic {
  NodeCase node;
  double (*plain)(double, double);
  bool compares = false;
};

std::vector<Arithmetic> Operators() {
  return {
      {{"Add"}, [](double a, double b) { return a + b; }},
      {{"Sub"}, [](double a, double b) { return a - b; }},
      {{"Mul"}, [](double a, double b) { return a * b; }},
      {{"Div"}, [](double a, double b) { return a / b; }},
      {{"Pow"}, [](double a, double b) { return std::pow(a, b); }},
      {{"Mod", {}, {{"fmod", int64_t{1}}}}, [](double a, double b) { return std::fmod(a, b); }},
      {{"PRelu"}, [](double a, double b) { return a < 0 ? a * b : a; }},
      {{"Max"}, [](double a, double b) { return std::isunordered(a, b) ? kNaN : std::max(a, b); }},
      {{"Min"}, [](double a, double b) { return std::isunordered(a, b) ? kNaN : std::min(a, b); }},
      {{"Equal"}, [](double a, double b) -> double { return a == b; }, true},
      {{"Greater"}, [](double a, double b) -> double { return a > b; }, true},
      {{"GreaterOrEqual"}, [](double a, double b) -> double { return a >= b; }, true},
      {{"Less"}, [](double a, double b) -> double { return a < b; }, true},
      {{"LessOrEqual"}, [](double a, double b) -> double { return a <= b; }, true},
  };
}

void ExpectPlainResult(Arithmetic op, const OrtValue& a, const OrtValue& b) {
  const Dims shape = *BroadcastShapes(Dims(a.shape()), Dims(b.shape()));
  const std::vector<double> left = Doubles(a);
  const std::vector<double> right = Doubles(b);
  std::vector<double> expected(shape.Product());
  for (int64_t i = 0; i < shape.Product(); ++i) {
    expected[i] = op.plain(left[BroadcastIndex(i, shape, Dims(a.shape()))],
                           right[BroadcastIndex(i, shape, Dims(b.shape()))]);
  }
  op.node.inputs = {a, b};
  const DataType type = op.compares ? kBool : a.type();
  EXPECT_TRUE(Near(Evaluate(op.node), MakeTensor(type, shape, expected), 0, ToleranceOf(type)))
      << op.node.op_type << " of " << DataTypeName(a.type()) << ToString(a.shape())
      << ToString(b.shape());
}

TEST(ArithmeticTest, MatchesPlainLoopOnEveryPairOfSpecialValues) {
  const std::vector<double> values = {0, -0.0, 1, -1, 2, 3, -2.5, 0.375, kInf, -kInf, kNaN};
  const int64_t count = std::ssize(values);
  ForEachSimdTarget([&] {
    for (const DataType type : kFloatTypes) {
      for (const Arithmetic& op : Operators()) {
        ExpectPlainResult(op, MakeTensor(type, {count, 1}, values), List(type, values));
        ExpectPlainResult(op, List(type, values), MakeTensor(type, {count, 1}, values));
      }
    }
  });
}

TEST(ArithmeticTest, MatchesPlainLoopInEveryIntegerType) {
  for (const Arithmetic& op : Operators()) {
    for (const DataType type : kSignedTypes) {
      ExpectPlainResult(op, MakeTensor(type, {4, 1}, {-5, -1, 2, 4}), List(type, {-2, 1, 2, 3}));
    }
    for (const DataType type : kUnsignedTypes) {
      ExpectPlainResult(op, MakeTensor(type, {3, 1}, {3, 4, 6}), List(type, {1, 2, 3}));
    }
  }
}

TEST(ArithmeticTest, Broadcasts) {
  const std::pair<Dims, Dims> shapes[] = {
      {{}, {}},
      {{37}, {}},
      {{1}, {5, 37}},
      {{5, 37}, {37}},
      {{5, 37}, {5, 1}},
      {{2, 0, 3}, {1, 3}},
      {{2, 1, 3, 1}, {4, 1, 5}},
      {{70, 1001}, {1001}},
      {{70001}, {70001}},
  };
  ForEachSimdTarget([&] {
    for (const DataType type : {kFloat32, kFloat16, kInt32}) {
      for (const auto& [a, b] : shapes) {
        ExpectPlainResult(Operators()[1], RandomTensor(type, a, 1, -50, 50),
                          RandomTensor(type, b, 2, -50, 50));
      }
    }
  });
}

TEST(ArithmeticTest, IntegersWrapAndNeverTrap) {
  for (const DataType type : kSignedTypes) {
    const double lowest = -std::ldexp(1, BitsPerElement(type) - 1);
    const OrtValue a = List(type, {lowest, 7, lowest});
    const OrtValue b = List(type, {-1, 0, 2});
    EXPECT_TRUE(Near(Evaluate({"Div", {a, b}}), List(type, {lowest, 0, lowest / 2})));
    EXPECT_TRUE(Near(Evaluate({"Mul", {a, b}}), List(type, {lowest, 0, 0})));
    EXPECT_TRUE(Near(Evaluate({"Mod", {a, b}}), List(type, {0, 0, 0})));
    EXPECT_TRUE(Near(Evaluate({"Add", {a, a}}), List(type, {0, 14, 0})));
  }
}

TEST(ArithmeticTest, LargeIntegersStayExact) {
  constexpr int64_t kLarge = (int64_t{1} << 62) + 1;
  EXPECT_EQ(Evaluate({"Add", {Ints({kLarge}), Ints({2})}}).values<int64_t>()[0], kLarge + 2);
  EXPECT_EQ(Evaluate({"Pow", {Ints({3}), Ints({39})}}).values<int64_t>()[0], 4052555153018976267);
  EXPECT_TRUE(Near(Evaluate({"Equal", {Ints({kLarge}), Ints({kLarge - 1})}}), List(kBool, {0})));
  EXPECT_TRUE(
      Near(Evaluate({"Greater", {List(kUint64, {0x1p63}), List(kUint64, {1})}}), List(kBool, {1})));
}

TEST(ArithmeticTest, ModTakesTheSignOfTheDivisor) {
  EXPECT_TRUE(Near(Evaluate({"Mod", {Ints({7, -7, 7, -7, -6}), Ints({3, 3, -3, -3, 3})}}),
                   Ints({1, 2, -2, -1, 0})));
}

TEST(ArithmeticTest, PowMixesTypes) {
  EXPECT_TRUE(Near(Evaluate({"Pow", {List(kFloat32, {-2, 2}), Ints({5, -1})}}),
                   List(kFloat32, {-32, 0.5})));
  EXPECT_TRUE(Near(Evaluate({"Pow", {Ints({9, 10}), List(kFloat32, {0.5})}}), Ints({3, 3})));
  EXPECT_TRUE(
      Near(Evaluate({"Pow", {List(kInt32, {-2}), List(kUint64, {3})}}), List(kInt32, {-8})));
}

TEST(ArithmeticTest, Logic) {
  const std::vector<OrtValue> inputs = {MakeTensor(kBool, {2, 1}, {0, 1}), List(kBool, {0, 1})};
  EXPECT_TRUE(Near(Evaluate({"And", inputs}), MakeTensor(kBool, {2, 2}, {0, 0, 0, 1})));
  EXPECT_TRUE(Near(Evaluate({"Or", inputs}), MakeTensor(kBool, {2, 2}, {0, 1, 1, 1})));
  EXPECT_TRUE(Near(Evaluate({"Xor", inputs}), MakeTensor(kBool, {2, 2}, {0, 1, 1, 0})));
  EXPECT_TRUE(Near(Evaluate({"Equal", inputs}), MakeTensor(kBool, {2, 2}, {1, 0, 0, 1})));
}

TEST(ArithmeticTest, VariadicOperatorsTakeAnyNumberOfInputs) {
  for (const DataType type : kFloatTypes) {
    const OrtValue a = MakeTensor(type, {}, {4});
    const OrtValue b = List(type, {2, 8});
    const OrtValue c = MakeTensor(type, {2, 1}, {0, 6});
    const auto square = [&](const std::vector<double>& v) { return MakeTensor(type, {2, 2}, v); };
    EXPECT_TRUE(Near(Evaluate({"Mean", {b}}), b));
    EXPECT_TRUE(Near(Evaluate({"Mean", {a, b}}), List(type, {3, 6})));
    EXPECT_TRUE(Near(Evaluate({"Mean", {a, b, c}}), square({2, 4, 4, 6})));
    EXPECT_TRUE(Near(Evaluate({"Sum", {a, b, c, b}}), square({8, 20, 14, 26})));
    EXPECT_TRUE(Near(Evaluate({"Max", {a, b, c}}), square({4, 8, 6, 8})));
    EXPECT_TRUE(Near(Evaluate({"Min", {a, b, c}}), square({0, 0, 2, 4})));
  }
}

TEST(WhereTest, MatchesPlainLoopAtEveryWidth) {
  const Dims shape = {3, 37};
  const std::array<Dims, 4> shapes = {Dims{3, 37}, Dims{37}, Dims{3, 1}, Dims{}};
  ForEachSimdTarget([&] {
    for (const DataType type : {kInt8, kFloat16, kFloat32, kInt32, kInt64}) {
      for (size_t turn = 0; turn < shapes.size(); ++turn) {
        NodeCase node = {"Where"};
        std::array<std::vector<double>, 3> broadcast;
        for (size_t k = 0; k < 3; ++k) {
          const Dims& own = shapes[(turn + k) % shapes.size()];
          node.inputs.push_back(k == 0 ? RandomTensor(kBool, own, turn, 0, 2)
                                       : RandomTensor(type, own, k, -100, 100));
          const std::vector<double> values = Doubles(node.inputs[k]);
          for (int64_t i = 0; i < shape.Product(); ++i) {
            broadcast[k].push_back(values[BroadcastIndex(i, shape, own)]);
          }
        }
        std::vector<double> expected(shape.Product());
        for (size_t i = 0; i < expected.size(); ++i) {
          expected[i] = broadcast[broadcast[0][i] != 0 ? 1 : 2][i];
        }
        EXPECT_TRUE(Near(Evaluate(node), MakeTensor(type, shape, expected)));
      }
    }
  });
}

TEST(ArithmeticTest, NamesWhatIsWrong) {
  const OrtValue x = List(kFloat32, {1, 2});
  EXPECT_THAT(RunNode({"Add", {x, List(kFloat32, {1, 2, 3})}}), FailsWith("[2] and [3]"));
  EXPECT_THAT(RunNode({"Add", {x, Ints({1})}}), FailsWith("input 1 is int64"));
  EXPECT_THAT(RunNode({"Mod", {x, x}}), FailsWith("fmod=1"));
  EXPECT_THAT(RunNode({"Where", {x, x, x}}), FailsWith("must be a tensor of bool"));
  EXPECT_THAT(RunNode({"Where", {List(kBool, {1}), x, Ints({1})}}), FailsWith("input 2 is int64"));
}

}  // namespace
}  // namespace tenon::test
