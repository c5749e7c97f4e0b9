#include <cmath>
#include <functional>
#include <numbers>

#include "onnxruntime_test/providers/cpu/reference_math.h"

namespace tenon::test {
namespace {

using enum DataType;

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Gelu(double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }
double GeluTanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

enum class Second { kNone, kBias, kSameShape };

void ExpectGate(NodeCase node, Second second, const std::function<double(double, double)>& plain) {
  for (const DataType type : {kFloat32, kFloat16, kBFloat16}) {
    for (const Dims& shape : {Dims{1}, Dims{2, 3, 37}, Dims{3, 1}, Dims{35, 1031}}) {
      const Dims own = second == Second::kSameShape ? shape : Dims{shape.back()};
      const OrtValue other = RandomTensor(type, own, 2);
      node.inputs = {RandomTensor(type, shape, 1, -12, 12)};
      if (second != Second::kNone) node.inputs.push_back(other);
      const std::vector<double> others = Doubles(other);
      std::vector<double> y = Doubles(node.inputs[0]);
      for (size_t i = 0; i < y.size(); ++i) y[i] = plain(y[i], others[i % others.size()]);
      const OrtValue expected = MakeTensor(type, shape, y);
      ForEachSimdTarget([&] {
        EXPECT_TRUE(Near(Evaluate(node), expected, 3e-7, ToleranceOf(type)))
            << node.op_type << " of " << DataTypeName(type) << ToString(shape);
      });
    }
  }
}

TEST(Gate, Gelus) {
  ExpectGate({"com.microsoft.Gelu"}, Second::kNone, [](double x, double) { return Gelu(x); });
  ExpectGate({"com.microsoft.BiasGelu"}, Second::kBias,
             [](double x, double bias) { return Gelu(x + bias); });
  ExpectGate({"com.microsoft.FastGelu"}, Second::kNone,
             [](double x, double) { return GeluTanh(x); });
  ExpectGate({"com.microsoft.FastGelu"}, Second::kBias,
             [](double x, double bias) { return GeluTanh(x + bias); });
}

TEST(Gate, QuickGelu) {
  ExpectGate({"com.microsoft.QuickGelu"}, Second::kNone,
             [](double x, double) { return x * Sigmoid(1.702F * x); });
  ExpectGate({"com.microsoft.QuickGelu", {}, {{"alpha", 1.0F}}}, Second::kNone,
             [](double x, double) { return x * Sigmoid(x); });
}

TEST(Gate, GatedSilu) {
  ExpectGate({"tenon.GatedSilu"}, Second::kSameShape,
             [](double gate, double up) { return gate * Sigmoid(gate) * up; });
}

TEST(Gate, GatedSiluHasTheBitsOfItsParts) {
  const OrtValue gate = List(kFloat32, {-kInf, -200, -0.3, 0, 1.7, 200, kInf, kNaN});
  const OrtValue up = RandomTensor(kFloat32, {8}, 1);
  const OrtValue silu = Evaluate({"Mul", {gate, Evaluate({"Sigmoid", {gate}})}});
  EXPECT_TRUE(Near(Evaluate({"tenon.GatedSilu", {gate, up}}), Evaluate({"Mul", {silu, up}})));
}

TEST(Gate, RefusesWrongShapes) {
  const OrtValue x = RandomTensor(kFloat32, {2, 3}, 1);
  EXPECT_TRUE(absl::IsFailedPrecondition(
      RunNode({"tenon.GatedSilu", {x, RandomTensor(kFloat32, {3}, 1)}}).status()));
  EXPECT_THAT(RunNode({"com.microsoft.BiasGelu", {x, List(kFloat32, {1, 2})}}),
              FailsWith("a bias of shape [2] does not suit the last axis of [2,3]"));
}

}  // namespace
}  // namespace tenon::test
