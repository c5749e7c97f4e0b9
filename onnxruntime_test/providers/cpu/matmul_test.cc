#include <cmath>
#include <limits>
#include <numbers>

#include "core/common/loop_nest.h"
#include "onnxruntime_test/providers/cpu/reference_math.h"

namespace tenon::test {
namespace {

using enum DataType;

// NumPy's matmul for operands of rank 2 or more, plus `c`, in double.
OrtValue PlainMatMul(const OrtValue& a, const OrtValue& b, const OrtValue& c = {}) {
  const Dims a_shape(a.shape());
  const Dims b_shape(b.shape());
  const int64_t k = a_shape.back();
  const int64_t n = b_shape.back();
  Dims rows = a_shape;
  Dims columns = b_shape;
  rows.back() = columns[columns.size() - 2] = 1;
  const Dims shape = *BroadcastShapes(rows, columns);
  const Dims c_shape = c.has_value() ? Dims(c.shape()) : Dims();
  const LoopNest<3> nest(shape, {BroadcastStrides(rows, DenseStrides(a_shape), shape.size()),
                                 BroadcastStrides(columns, DenseStrides(b_shape), shape.size()),
                                 BroadcastStrides(c_shape, DenseStrides(c_shape), shape.size())});
  const std::vector<double> as = Doubles(a);
  const std::vector<double> bs = Doubles(b);
  const std::vector<double> cs = c.has_value() ? Doubles(c) : std::vector<double>{0};
  std::vector<double> y(shape.Product());
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const auto [row, column, addend] = nest.OffsetsAt(i);
    y[i] = cs[addend];
    for (int64_t j = 0; j < k; ++j) y[i] += as[row + j] * bs[column + j * n];
  }
  return MakeTensor(a.type(), shape, y);
}

OrtValue Transposed(const OrtValue& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  const std::vector<double> from = Doubles(matrix);
  std::vector<double> to(from.size());
  for (int64_t i = 0; i < rows * columns; ++i) to[i % columns * rows + i / columns] = from[i];
  return MakeTensor(matrix.type(), {columns, rows}, to);
}

OrtValue Random(const Dims& shape, uint32_t seed) { return RandomTensor(kFloat32, shape, seed); }

// With B as a weight and as a feed, on every target.
void ExpectProduct(NodeCase node, const OrtValue& expected, double tolerance = 1e-4) {
  SCOPED_TRACE(ToString(node.inputs[0].shape()) + " x " + ToString(node.inputs[1].shape()));
  ForEachSimdTarget([&] {
    node.constants = {};
    const OrtValue fed = Evaluate(node);
    EXPECT_TRUE(Near(fed, expected, tolerance));
    node.constants = {1};
    EXPECT_TRUE(Near(Evaluate(node), fed));
  });
}

void ExpectMatMul(const Dims& a_shape, const Dims& b_shape) {
  const OrtValue a = Random(a_shape, 1);
  const OrtValue b = Random(b_shape, 2);
  ExpectProduct({"MatMul", {a, b}}, PlainMatMul(a, b));
}

TEST(MatMul, EveryShapeOfTile) {
  for (int64_t m = 1; m <= 7; ++m) {
    for (const int64_t n : {1, 4, 8, 12, 15, 16, 32, 48, 63, 64, 65, 128, 200, 256})
      ExpectMatMul({m, 5}, {5, n});
  }
}

TEST(MatMul, SeveralBlocksAlongEachAxis) {
  ExpectMatMul({139, 530}, {530, 70});
  ExpectMatMul({13, 270}, {270, 530});
  ExpectMatMul({1, 1100}, {1100, 300});
}

TEST(MatMul, ARowHasTheSameBitsAloneAsAmongOthers) {
  const OrtValue a = Random({9, 600}, 1);
  const OrtValue b = Random({600, 203}, 2);
  ForEachSimdTarget([&] {
    const std::vector<double> all =
        Doubles(Evaluate({.op_type = "MatMul", .inputs = {a, b}, .constants = {1}}));
    std::vector<double> row = Doubles(a);
    row.resize(600);
    EXPECT_TRUE(
        Near(Evaluate({.op_type = "MatMul", .inputs = {List(kFloat32, row), b}, .constants = {1}}),
             List(kFloat32, {all.begin(), all.begin() + 203})));
  });
}

TEST(MatMul, BroadcastsBatches) {
  ExpectMatMul({12, 20, 8}, {12, 8, 20});
  ExpectMatMul({2, 1, 3, 4}, {5, 4, 6});
  ExpectMatMul({2, 3, 7, 4}, {4, 6});
  ExpectMatMul({2, 3, 1, 4}, {2, 1, 4, 6});
  ExpectMatMul({3, 4}, {2, 4, 6});
  ExpectMatMul({600, 2, 9}, {600, 9, 17});
}

TEST(MatMul, VectorsLoseTheirAxis) {
  const OrtValue vector = MakeTensor<float>({2}, {1, 10});
  const OrtValue stack = MakeTensor<float>({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  ExpectProduct({"MatMul", {vector, vector}}, MakeTensor<float>({}, {101}));
  ExpectProduct({"MatMul", {vector, stack}}, MakeTensor<float>({2, 2}, {31, 42, 75, 86}));
  ExpectProduct({"MatMul", {stack, vector}}, MakeTensor<float>({2, 2}, {21, 43, 65, 87}));
}

TEST(MatMul, EmptyAxes) {
  ExpectMatMul({2, 7, 0}, {0, 20});
  ExpectMatMul({0, 3}, {3, 2});
  ExpectMatMul({2, 3}, {3, 0});
}

// With every instruction that the processor has, and the sums exact. Odd depths end in half a pair.
TEST(MatMul, BFloat16) {
  const auto whole_numbers = [](const Dims& shape) {
    return MakeTensor(kBFloat16, shape, Doubles(RandomTensor(kInt32, shape, 3, -2, 3)));
  };
  for (const auto& [m, k, n] : {std::array{1, 1, 1}, {7, 0, 3}, {13, 301, 150}, {4, 520, 17}}) {
    const OrtValue a = whole_numbers({2, m, k});
    for (const OrtValue& b : {whole_numbers({k, n}), whole_numbers({2, k, n})}) {
      EXPECT_TRUE(Near(Evaluate({"MatMul", {a, b}}), PlainMatMul(a, b))) << k;
    }
  }
}

TEST(MatMul, OtherTypes) {
  for (const DataType type : {kFloat64, kFloat16, kBFloat16, kInt32, kInt64, kUint32, kUint64}) {
    const auto whole_numbers = [&](const Dims& shape) {
      return MakeTensor(type, shape, Doubles(RandomTensor(kInt32, shape, 3, 0, 9)));
    };
    const OrtValue a = whole_numbers({2, 3, 40});
    const OrtValue b = whole_numbers({40, 130});
    EXPECT_TRUE(Near(Evaluate({"MatMul", {a, b}}), PlainMatMul(a, b))) << DataTypeName(type);
  }
}

TEST(MatMul, IntegersWrap) {
  const OrtValue a = MakeTensor<int32_t>({2}, {std::numeric_limits<int32_t>::max(), -1});
  EXPECT_TRUE(Near(Evaluate({"MatMul", {a, MakeTensor<int32_t>({2}, {2, 3})}}),
                   MakeTensor<int32_t>({}, {-5})));
}

TEST(MatMul, RefusesWrongShapesAndTypes) {
  const auto run = [](const Dims& a, const Dims& b) {
    return RunNode({"MatMul", {Random(a, 1), Random(b, 2)}});
  };
  EXPECT_THAT(run({2, 3}, {4, 5}), FailsWith("inner dimensions differ: [2,3] x [4,5]"));
  EXPECT_THAT(run({2, 2, 3}, {3, 3, 5}), FailsWith("batch dimensions differ"));
  EXPECT_THAT(run({}, {1}), FailsWith("scalar"));
  EXPECT_THAT(RunNode({"MatMul", {Random({1}, 1), Ints({1})}}), FailsWith("input 1 is int64"));
}

TEST(Gemm, Transposes) {
  const OrtValue a = Random({9, 22}, 1);
  const OrtValue b = Random({22, 71}, 2);
  for (const int64_t transpose_a : {0, 1}) {
    for (const int64_t transpose_b : {0, 1}) {
      ExpectProduct({"Gemm",
                     {transpose_a ? Transposed(a) : a, transpose_b ? Transposed(b) : b},
                     {{"transA", transpose_a}, {"transB", transpose_b}}},
                    PlainMatMul(a, b));
    }
  }
}

TEST(Gemm, PacksWeightsLargerThanOneReadChunk) {
  const OrtValue a = Random({2, 600}, 1);
  const OrtValue b = Random({600, 550}, 2);
  ASSERT_GT(b.byte_size(), kReadChunkBytes);
  ExpectProduct({"Gemm", {a, b}}, PlainMatMul(a, b));
  ExpectProduct({"Gemm", {a, Transposed(b)}, {{"transB", int64_t{1}}}}, PlainMatMul(a, b));
}

TEST(Gemm, BroadcastsC) {
  for (const int64_t k : {0, 3, 520}) {
    const OrtValue a = Random({8, k}, 1);
    const OrtValue b = Random({k, 19}, 2);
    for (const Dims& shape : std::vector<Dims>{{}, {1}, {19}, {1, 19}, {8, 1}, {8, 19}}) {
      const OrtValue c = Random(shape, 3);
      ExpectProduct({"Gemm", {a, b, c}}, PlainMatMul(a, b, c));
    }
  }
}

TEST(Gemm, Scales) {
  for (const DataType type : {kFloat32, kFloat16, kInt64}) {
    ExpectProduct({"Gemm",
                   {MakeTensor(type, {2, 1}, {2, -4}), MakeTensor(type, {1, 2}, {1, 3}),
                    MakeTensor(type, {2}, {10, 20})},
                   {{"alpha", 0.5F}, {"beta", 2.0F}}},
                  MakeTensor(type, {2, 2}, {21, 43, 18, 34}));
  }
}

TEST(Gemm, IgnoresCWhenBetaIsZero) {
  const OrtValue three = MakeTensor<float>({1, 1}, {3});
  ExpectProduct({"Gemm", {three, three, MakeTensor<float>({}, {NAN})}, {{"beta", 0.0F}}},
                MakeTensor<float>({1, 1}, {9}));
}

TEST(Gemm, ScaledIntegersSaturate) {
  EXPECT_TRUE(
      Near(Evaluate({"Gemm",
                     {MakeTensor<int32_t>({2, 1}, {1, -1}), MakeTensor<int32_t>({1, 1}, {1})},
                     {{"alpha", 1e20F}}}),
           MakeTensor<int32_t>({2, 1}, {INT32_MAX, INT32_MIN})));
}

TEST(Gemm, RefusesWrongShapes) {
  const OrtValue square = Random({2, 2}, 1);
  EXPECT_THAT(RunNode({"Gemm", {Random({1, 2, 2}, 1), square}}), FailsWith("must be matrices"));
  EXPECT_THAT(RunNode({"Gemm", {square, square, Random({3}, 1)}}),
              FailsWith("bias of shape [3] cannot be broadcast to [2,2]"));
}

TEST(FusedMatMul, AppliesBiasThenActivation) {
  const std::map<std::string, double (*)(double)> activations = {
      {"", [](double x) { return x; }},
      {"Relu", [](double x) { return std::max(x, 0.0); }},
      {"Gelu", [](double x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2)); }},
      {"GeluTanh",
       [](double x) {
         return x / 2 *
                (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
       }},
  };
  const OrtValue a = Random({2, 7, 520}, 1);
  const OrtValue b = RandomTensor(kFloat32, {520, 75}, 2, -0.2, 0.2);
  const OrtValue bias = Random({75}, 3);
  for (const auto& [name, activate] : activations) {
    std::vector<double> expected = Doubles(PlainMatMul(a, b, bias));
    std::ranges::transform(expected, expected.begin(), activate);
    ExpectProduct({"tenon.FusedMatMul", {a, b, bias}, {{"activation", name}}},
                  MakeTensor(kFloat32, {2, 7, 75}, expected), 2e-5);
  }
}

void ExpectResidual(DataType type, const Dims& a_shape, const Dims& b_shape) {
  const OrtValue a = RandomTensor(type, a_shape, 1);
  const OrtValue b = RandomTensor(type, b_shape, 2, -0.1, 0.1);
  const auto widened = [](const OrtValue& x) {
    return x.has_value() ? MakeTensor(kFloat64, Dims(x.shape()), Doubles(x)) : x;
  };
  for (const OrtValue& bias :
       {OrtValue(), RandomTensor(type, {b_shape.back()}, 3), RandomTensor(type, {}, 4)}) {
    const OrtValue product = PlainMatMul(widened(a), widened(b), widened(bias));
    const Dims shape(product.shape());
    const OrtValue residual = RandomTensor(type, shape, 5);
    for (const std::string activation : {"", "Relu"}) {
      std::vector<double> y = Doubles(residual);
      for (size_t i = 0; const double sum : Doubles(product)) {
        y[i++] += activation.empty() ? sum : std::max(sum, 0.0);
      }
      ExpectProduct({"tenon.FusedMatMul", {a, b, bias, residual}, {{"activation", activation}}},
                    MakeTensor(type, shape, y), 4 * ToleranceOf(type));
    }
  }
}

TEST(FusedMatMul, AddsTheResidualAfterTheActivation) {
  ExpectResidual(kFloat32, {2, 70, 270}, {270, 75});
  for (const DataType type : {kFloat32, kFloat16, kBFloat16}) {
    ExpectResidual(type, {1, 300}, {300, 139});
    ExpectResidual(type, {3, 7, 5}, {3, 5, 19});
    ExpectResidual(type, {4, 0}, {0, 9});
  }
}

TEST(FusedMatMul, AResidualOfAnotherShapeIsAFailedPrecondition) {
  const OrtValue square = Random({2, 2}, 1);
  for (const Dims& shape : {Dims{2}, Dims{1, 2, 2}}) {
    EXPECT_TRUE(absl::IsFailedPrecondition(
        RunNode({"tenon.FusedMatMul", {square, square, {}, Random(shape, 2)}}).status()));
  }
}

TEST(FusedMatMul, ReluKeepsNaN) {
  ExpectProduct({"tenon.FusedMatMul",
                 {MakeTensor<float>({3, 1}, {NAN, -NAN, -1}), MakeTensor<float>({1, 1}, {1})},
                 {{"activation", std::string("Relu")}}},
                MakeTensor<float>({3, 1}, {NAN, NAN, 0}));
}

TEST(FusedMatMul, RefusesAnUnknownActivation) {
  const OrtValue square = Random({2, 2}, 1);
  EXPECT_THAT(
      RunNode({"tenon.FusedMatMul", {square, square}, {{"activation", std::string("Elu")}}}),
      FailsWith("activation \"Elu\""));
}

}  // namespace
}  // namespace tenon::test
