// Every kernel on the GPU, against the CPU provider's.

#include <cmath>
#include <vector>

#include "onnxruntime_test/gpu/gpu_test.h"
#include "onnxruntime_test/providers/cuda/kernel_cases.h"

namespace tenon::test {
namespace {

using enum DataType;
using List = std::vector<int64_t>;
using Attributes = decltype(NodeCase::attributes);

constexpr std::array kFloats = {kFloat32, kFloat16, kBFloat16};
constexpr std::array kActivations = {"", "Relu", "Gelu", "GeluTanh"};

class Kernels : public GpuTest {
 protected:
  // The second input is scaled for sums of `terms` products, so that results stay near 1.
  static NodeCase Product(const std::string& op_type, DataType type,
                          const std::vector<Dims>& shapes, int64_t terms,
                          const Attributes& attributes = {}) {
    NodeCase node = {op_type, {}, attributes};
    for (size_t i = 0; i < shapes.size(); ++i) {
      const double bound = i == 1 ? 1 / std::sqrt(terms + 1.0) : 1;
      node.inputs.push_back(RandomTensor(type, shapes[i], i, -bound, bound));
    }
    if (op_type.starts_with("tenon.")) node.constants = {1, 2};
    return node;
  }

  // Narrow floats may be off by two units in the last place, since a bias may be added to a sum
  // that was already rounded.
  void ExpectMatches(const NodeCase& node) const {
    const DataType type = node.inputs[0].type();
    SCOPED_TRACE(absl::StrCat(node.op_type, " ", type, " ", Dims(node.inputs[0].shape()), " ",
                              Dims(node.inputs[1].shape()), " of ", node.inputs.size()));
    const auto actual = RunNode(node, gpu_.get());
    ASSERT_TRUE(actual.ok()) << actual.status();
    const double tolerance = type == kFloat32 ? 1e-5 : type == kFloat16 ? 0x1p-9 : 0x1p-6;
    EXPECT_TRUE(Near((*actual)[0], Evaluate(node), tolerance, tolerance));
  }

  void ExpectConvMatches(const Dims& x, const Dims& w, const Attributes& attributes = {}) const {
    const int64_t terms = w.Product(1, w.size());
    for (const DataType type : kFloats) {
      ExpectMatches(Product("Conv", type, {x, w}, terms, attributes));
      ExpectMatches(Product("Conv", type, {x, w, {w[0]}}, terms, attributes));
    }
  }
};

class OwnKernels : public GpuTest, public testing::WithParamInterface<KernelCases> {};

TEST_P(OwnKernels, MatchTheCpu) { GetParam().check(*gpu_); }

INSTANTIATE_TEST_SUITE_P(, OwnKernels, testing::ValuesIn(AllKernelCases()),
                         testing::PrintToStringParamName());

TEST_F(Kernels, MatMul) {
  const std::vector<Dims> shapes[] = {
      {{1, 1}, {1, 1}},
      {{7, 13}, {13, 5}},
      {{128, 384}, {384, 96}},
      {{4, 8192}, {8192, 8}},  // Splits the sum.
      {{9}, {9}},
      {{9}, {3, 9, 4}},
      {{3, 4, 9}, {9}},
      {{3, 5, 1}, {3, 1, 6}},
      {{2, 3, 5, 8}, {8, 16}},  // The batch joins the rows.
      {{6, 1, 8}, {8, 3}},
      {{5, 8}, {4, 8, 3}},
      {{2, 3, 17, 32}, {2, 3, 32, 17}},
      {{2, 1, 5, 7}, {1, 3, 7, 4}},  // No one stride walks either batch.
      {{70000, 2, 3}, {70000, 3, 2}},
      {{3, 0}, {0, 4}},
  };
  for (const DataType type : kFloats) {
    for (const auto& pair : shapes) ExpectMatches(Product("MatMul", type, pair, pair[0].back()));
  }
}

TEST_F(Kernels, GemmTransposes) {
  for (const DataType type : kFloats) {
    for (const int64_t a : {0, 1}) {
      for (const int64_t b : {0, 1}) {
        ExpectMatches(Product("Gemm", type,
                              {a ? Dims{24, 5} : Dims{5, 24}, b ? Dims{9, 24} : Dims{24, 9}}, 24,
                              {{"transA", a}, {"transB", b}}));
      }
    }
  }
}

TEST_F(Kernels, GemmAddsEveryShapeOfC) {
  for (const DataType type : kFloats) {
    for (const auto& [m, k, n] :
         {std::array<int64_t, 3>{5, 24, 9}, {1, 64, 32}, {8, 16, 1}, {3, 0, 4}}) {
      for (const Dims& c : std::vector<Dims>{{}, {n}, {1, n}, {m, 1}, {m, n}}) {
        for (const float beta : {1.0F, -0.5F, 0.0F}) {
          ExpectMatches(
              Product("Gemm", type, {{m, k}, {k, n}, c}, k, {{"alpha", 0.75F}, {"beta", beta}}));
        }
      }
    }
  }
}

TEST_F(Kernels, FusedMatMul) {
  for (const std::string activation : kActivations) {
    SCOPED_TRACE(activation);
    for (const Dims& a : std::vector<Dims>{{2, 33, 48}, {1, 48}, {48}, {3, 0}}) {
      for (const int64_t n : {1, 7, 64}) {
        const Attributes attributes = {{"activation", activation}};
        const Dims b = {a.back(), n};
        // Sums of several units reach the part of GELU where its two forms differ.
        ExpectMatches(Product("tenon.FusedMatMul", kFloat32, {a, b}, 1, attributes));
        ExpectMatches(Product("tenon.FusedMatMul", kFloat32, {a, b, {n}}, 1, attributes));
      }
    }
  }
}

TEST_F(Kernels, FusedMatMulAddsAResidual) {
  for (const std::string activation : kActivations) {
    for (const auto& [m, k, n] : {std::array<int64_t, 3>{33, 48, 64}, {1, 48, 7}, {3, 0, 4}}) {
      NodeCase node = Product("tenon.FusedMatMul", kFloat32, {{m, k}, {k, n}, {n}, {m, n}}, k,
                              {{"activation", activation}});
      ExpectMatches(node);
      node.inputs[2] = {};
      ExpectMatches(node);
    }
  }
}

TEST_F(Kernels, Tf32IsOnByDefault) {
  const NodeCase node = Product("MatMul", kFloat32, {{256, 256}, {256, 256}}, 256);
  const auto gpu = ValueOrThrow(LoadDeviceProvider({"cuda"}));
  const OrtValue actual = ValueOrThrow(RunNode(node, gpu.get()))[0];
  EXPECT_TRUE(Near(actual, Evaluate(node), 2e-3));
  EXPECT_FALSE(Near(actual, Evaluate(node), 1e-5));
}

TEST_F(Kernels, Conv) {
  ExpectConvMatches({2, 16, 14, 14}, {32, 16, 3, 3}, {{"pads", List{1, 1, 1, 1}}});
  ExpectConvMatches({1, 64, 7, 7}, {24, 64, 1, 1});
  ExpectConvMatches({1, 3, 32, 32}, {8, 3, 7, 7},
                    {{"pads", List{3, 3, 3, 3}}, {"strides", List{2, 2}}});
  ExpectConvMatches({1, 3, 11, 13}, {5, 3, 3, 2}, {{"dilations", List{2, 3}}});
  ExpectConvMatches({2, 3, 19}, {4, 3, 5}, {{"strides", List{2}}});
  ExpectConvMatches({1, 2, 5, 6, 7}, {3, 2, 2, 3, 3}, {{"pads", List{0, 1, 1, 0, 1, 1}}});
}

TEST_F(Kernels, ConvInGroups) {
  ExpectConvMatches({2, 12, 9, 9}, {6, 4, 3, 3}, {{"group", int64_t{3}}});
  ExpectConvMatches({1, 32, 9, 9}, {32, 1, 3, 3}, {{"group", int64_t{32}}});
}

TEST_F(Kernels, ConvWithOddPadding) {
  for (const List& pads : {List{0, 0, 1, 1}, {2, 0, 0, 1}, {1, 1, 0, 0}, {4, 4, 4, 4}}) {
    for (const int64_t stride : {1, 2}) {
      ExpectConvMatches({2, 3, 8, 9}, {4, 3, 3, 3},
                        {{"pads", pads}, {"strides", List{stride, stride}}});
    }
  }
  ExpectConvMatches({1, 2, 1, 1}, {3, 2, 3, 3}, {{"pads", List{0, 0, 2, 2}}});
  ExpectConvMatches({1, 0, 4, 4}, {3, 0, 3, 3});
}

TEST_F(Kernels, FusedConv) {
  for (const std::string activation : kActivations) {
    SCOPED_TRACE(activation);
    const Attributes attributes = {{"activation", activation}};
    ExpectMatches(
        Product("tenon.FusedConv", kFloat32, {{2, 4, 9, 9}, {6, 4, 3, 3}}, 1, attributes));
    ExpectMatches(
        Product("tenon.FusedConv", kFloat32, {{2, 4, 9, 9}, {6, 4, 3, 3}, {6}}, 1, attributes));
    ExpectMatches(Product("tenon.FusedConv", kFloat32,
                          {{2, 4, 9, 9}, {6, 4, 3, 3}, {6}, {2, 6, 7, 7}}, 1, attributes));
  }
}

}  // namespace
}  // namespace tenon::test
