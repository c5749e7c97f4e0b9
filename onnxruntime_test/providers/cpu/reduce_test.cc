#include <algorithm>
#include <cmath>

#include "onnxruntime_test/providers/cpu/reference_math.h"

namespace tenon::test {
namespace {

using enum DataType;
using Set = std::vector<double>;

struct Reduction {
  const char* op_type;
  double (*plain)(const Set&);
};

double Sum(const Set& set, double (*term)(double) = [](double x) { return x; }) {
  double sum = 0;
  for (const double x : set) sum += term(x);
  return sum;
}

double Square(double x) { return x * x; }

const Reduction kReductions[] = {
    {"ReduceSum", [](const Set& s) { return Sum(s); }},
    {"ReduceMean", [](const Set& s) { return Sum(s) / static_cast<double>(s.size()); }},
    {"ReduceMax", [](const Set& s) { return std::ranges::max(s); }},
    {"ReduceMin", [](const Set& s) { return std::ranges::min(s); }},
    {"ReduceL1", [](const Set& s) { return Sum(s, std::fabs); }},
    {"ReduceL2", [](const Set& s) { return std::sqrt(Sum(s, Square)); }},
    {"ReduceSumSquare", [](const Set& s) { return Sum(s, Square); }},
    {"ReduceLogSum", [](const Set& s) { return std::log(Sum(s)); }},
    {"ReduceLogSumExp", [](const Set& s) { return std::log(Sum(s, std::exp)); }},
};

// Small whole numbers, so that a sum is exact in any order and no tolerance hides a lost element.
void ExpectPlainResults(DataType type, const Dims& shape, const std::vector<int64_t>& axes) {
  const std::vector<double> values = Doubles(RandomTensor(kInt32, shape, 1, -3, 6));
  Dims kept = shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  std::vector<Set> sets(kept.Product());
  for (int64_t i = 0; i < shape.Product(); ++i) {
    sets[BroadcastIndex(i, shape, kept)].push_back(values[i]);
  }
  for (const auto& [op_type, plain] : kReductions) {
    if (ToleranceOf(type) == 0 && std::string_view(op_type) == "ReduceLogSum") continue;
    std::vector<double> expected(sets.size());
    std::ranges::transform(sets, expected.begin(), plain);
    const NodeCase node = {op_type,
                           {MakeTensor(type, shape, values), Ints(axes)},
                           {{"noop_with_empty_axes", int64_t{1}}}};
    EXPECT_TRUE(Near(Evaluate(node), MakeTensor(type, kept, expected), 1e-14, ToleranceOf(type)))
        << op_type << " of " << DataTypeName(type) << ToString(shape) << " over " << ToString(axes);
  }
}

void ExpectPlainResultsOverAllAxes(DataType type, const Dims& shape) {
  for (int subset = 0; subset < 1 << shape.size(); ++subset) {
    std::vector<int64_t> axes;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if ((subset >> axis & 1) != 0) axes.push_back(axis);
    }
    ExpectPlainResults(type, shape, axes);
  }
}

TEST(ReduceTest, FloatMatchesPlainLoopOverEverySetOfAxes) {
  ForEachSimdTarget([] {
    ExpectPlainResultsOverAllAxes(kFloat32, {3, 2, 5, 37});
    ExpectPlainResultsOverAllAxes(kFloat32, {67, 1031});
  });
}

TEST(ReduceTest, OtherTypesMatchPlainLoop) {
  for (const DataType type : {kFloat64, kFloat16, kBFloat16, kInt32, kInt64}) {
    ExpectPlainResultsOverAllAxes(type, {2, 3, 601});
  }
  const OrtValue x = MakeTensor(kUint64, {2, 2}, {2, 3, 0x1p63, 1});
  EXPECT_TRUE(
      Near(Evaluate({"ReduceProd", {x, Ints({1})}}), MakeTensor(kUint64, {2, 1}, {6, 0x1p63})));
  EXPECT_TRUE(Near(Evaluate({"ReduceMin", {x, Ints({0})}}), MakeTensor(kUint64, {1, 2}, {2, 1})));
  const OrtValue flags = MakeTensor(kBool, {2, 2}, {0, 1, 0, 0});
  EXPECT_TRUE(Near(Evaluate({"ReduceMax", {flags, Ints({1})}}), MakeTensor(kBool, {2, 1}, {1, 0})));
}

TEST(ReduceTest, AxesComeFromAnAttributeAnInputOrNowhere) {
  const OrtValue x = MakeTensor(kFloat32, {2, 2}, {1, 2, 3, 4});
  const std::vector<int64_t> last = {-1};
  EXPECT_TRUE(Near(Evaluate({"ReduceProd", {x}, {{"axes", last}, {"keepdims", int64_t{0}}}, 1, 11}),
                   MakeTensor(kFloat32, {2}, {2, 12})));
  EXPECT_TRUE(
      Near(Evaluate({"ReduceProd", {x, Ints({-2})}}), MakeTensor(kFloat32, {1, 2}, {3, 8})));
  EXPECT_TRUE(Near(Evaluate({"ReduceProd", {x, Ints({})}}), MakeTensor(kFloat32, {1, 1}, {24})));
  EXPECT_TRUE(Near(Evaluate({"ReduceProd", {x}, {{"keepdims", int64_t{0}}}}),
                   MakeTensor(kFloat32, {}, {24})));
  EXPECT_TRUE(Near(Evaluate({"ReduceL1", {MakeTensor(kFloat32, {}, {-3})}}),
                   MakeTensor(kFloat32, {}, {3})));
}

TEST(ReduceTest, EmptySets) {
  const auto expect = [](const char* op_type, DataType type, double value) {
    EXPECT_TRUE(Near(Evaluate({op_type, {MakeTensor(type, {2, 0, 1}, {}), Ints({1})}}),
                     MakeTensor(type, {2, 1, 1}, {value, value})))
        << op_type;
  };
  expect("ReduceSum", kFloat32, 0);
  expect("ReduceProd", kFloat32, 1);
  expect("ReduceMean", kFloat32, kNaN);
  expect("ReduceMean", kInt32, 0);
  expect("ReduceLogSum", kFloat32, -kInf);
  expect("ReduceLogSumExp", kFloat32, -kInf);
  expect("ReduceMax", kFloat16, -kInf);
  expect("ReduceMax", kInt8, -128);
  expect("ReduceMax", kBool, 0);
  expect("ReduceMin", kUint8, 255);
  expect("ReduceMin", kBool, 1);
}

TEST(ReduceTest, NaNWinsWhereverItIs) {
  ForEachSimdTarget([] {
    constexpr int64_t kSide = 83;
    std::vector<double> diagonal(kSide * kSide, 1);
    for (int64_t i = 0; i < kSide; ++i) diagonal[i * kSide + i] = kNaN;
    for (const char* op_type : {"ReduceMax", "ReduceMin", "ReduceLogSumExp"}) {
      for (const int64_t axis : {0, 1}) {
        EXPECT_THAT(Doubles(Evaluate(
                        {op_type, {MakeTensor(kFloat32, {kSide, kSide}, diagonal), Ints({axis})}})),
                    testing::Each(testing::IsNan()));
      }
    }
  });
}

TEST(ReduceTest, LogSumExpDoesNotOverflow) {
  const OrtValue x = MakeTensor(kFloat32, {4, 2}, {1000, 1000, -kInf, -kInf, kInf, kInf, -kInf, 3});
  EXPECT_TRUE(Near(Evaluate({"ReduceLogSumExp", {x, Ints({1})}}),
                   MakeTensor(kFloat32, {4, 1}, {1000 + std::log(2), -kInf, kInf, 3})));
}

TEST(ArgTest, FindsTheFirstOrLastExtreme) {
  const auto find = [](const char* op_type, const OrtValue& x, int64_t axis, int64_t last) {
    return Evaluate(
        {op_type, {x}, {{"axis", axis}, {"select_last_index", last}, {"keepdims", int64_t{0}}}});
  };
  for (const DataType type : {kFloat32, kFloat64, kFloat16, kInt8, kUint8, kUint64}) {
    const OrtValue x = MakeTensor(type, {2, 4}, {0, 9, 9, 0, 0, 0, 0, 0});
    EXPECT_TRUE(Near(find("ArgMax", x, -1, 0), Ints({1, 0})));
    EXPECT_TRUE(Near(find("ArgMax", x, -1, 1), Ints({2, 3})));
    EXPECT_TRUE(Near(find("ArgMin", x, 0, 0), Ints({0, 1, 1, 0})));
    EXPECT_TRUE(Near(find("ArgMin", x, 0, 1), Ints({1, 1, 1, 1})));
  }
  std::vector<double> row(1500, -kInf);
  row[700] = row[1300] = kNaN;
  EXPECT_TRUE(Near(find("ArgMax", MakeTensor(kFloat32, {1, 1500}, row), 1, 0), Ints({700})));
  EXPECT_TRUE(Near(find("ArgMin", MakeTensor(kFloat32, {1, 1500}, row), 1, 1), Ints({1300})));
}

TEST(CumSumTest, MatchesPlainLoop) {
  const Dims shape = {3, 5, 70};
  const std::vector<double> values = Doubles(RandomTensor(kInt32, shape, 1, 0, 4));
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = DenseStrides(shape)[axis];
    for (const int64_t exclusive : {0, 1}) {
      for (const int64_t reverse : {0, 1}) {
        std::vector<double> expected(values.size());
        for (int64_t i = 0; i < shape.Product(); ++i) {
          const int64_t own = i / stride % shape[axis];
          for (int64_t k = 0; k < shape[axis]; ++k) {
            const int64_t behind = reverse != 0 ? k - own : own - k;
            if (behind >= exclusive) expected[i] += values[i + (k - own) * stride];
          }
        }
        for (const DataType type : {kFloat32, kFloat16, kInt32, kUint64}) {
          const NodeCase node = {
              "CumSum",
              {MakeTensor(type, shape, values), MakeTensor(kInt32, {}, {axis - 3.0})},
              {{"exclusive", exclusive}, {"reverse", reverse}}};
          EXPECT_TRUE(Near(Evaluate(node), MakeTensor(type, shape, expected)));
        }
      }
    }
  }
}

TEST(ReduceTest, NamesWhatIsWrong) {
  const OrtValue x = MakeTensor(kFloat32, {2}, {1, 2});
  EXPECT_THAT(RunNode({"ReduceSum", {x, Ints({1})}}), FailsWith("axis 1 is out of range"));
  EXPECT_THAT(RunNode({"ReduceSum", {x, x}}), FailsWith("input 1 is float"));
  EXPECT_THAT(RunNode({"ArgMax", {MakeTensor(kFloat32, {0}, {})}}), FailsWith("is empty"));
  EXPECT_THAT(RunNode({"CumSum", {x, Ints({})}}), FailsWith("must be a scalar"));
}

}  // namespace
}  // namespace tenon::test
