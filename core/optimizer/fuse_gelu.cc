// x/2 * (1 + erf(x / sqrt(2))) and x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 * x^3))).
//
// Exporters group and order these products in many ways, so both the whole and the argument are
// multiplied out, and compared as polynomials.
#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <string>
#include <vector>

#include "core/optimizer/fusion.h"

namespace tenon {
namespace {

// Each term's factors, in ascending order, and its coefficient. A term that cancels out stays,
// since it still takes part in broadcasting.
using Polynomial = std::map<std::vector<ValueId>, double>;

// Enough for GELU, and little enough to bound the work for each node.
constexpr int kMaxDepth = 5;
constexpr size_t kMaxTerms = 2;
constexpr size_t kMaxDegree = 3;

Polynomial Sum(Polynomial a, const Polynomial& b) {
  for (const auto& [factors, coefficient] : b) a[factors] += coefficient;
  return a;
}

Polynomial Product(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [left, left_coefficient] : a) {
    for (const auto& [right, right_coefficient] : b) {
      std::vector<ValueId> factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      product[factors] += left_coefficient * right_coefficient;
    }
  }
  return product;
}

// To within the digits that people type for the constants, or that `type` keeps of two of them.
bool Near(const Polynomial& actual, const Polynomial& expected, DataType type) {
  const double tolerance = type == DataType::kFloat32   ? 5e-6
                           : type == DataType::kFloat16 ? 0x1p-10
                                                        : 0x1p-7;
  return std::ranges::equal(actual, expected, [&](const auto& a, const auto& e) {
    return a.first == e.first && std::abs(a.second - e.second) <= tolerance * e.second;
  });
}

// Multiplies out arithmetic that nothing else reads. Whatever else it meets is a variable.
class Expander {
 public:
  explicit Expander(const Rewriter& rewriter) : rewriter_(rewriter) {}

  // The highest rank among the constants met, to which they would broadcast a variable.
  int constant_rank() const { return constant_rank_; }

  Polynomial Expand(ValueId id, int depth = 0) {
    if (const std::optional<double> scalar = Scalar(id)) return {{{}, *scalar}};
    for (const std::string_view op_type : {"Add", "Mul", "Div", "Pow"}) {
      const Node* node = rewriter_.PrivateMaker(id, op_type);
      if (node != nullptr && depth < kMaxDepth) return Expand(*node, depth + 1);
    }
    return Variable(id);
  }

  Polynomial Expand(const Node& node, int depth = 0) {
    Polynomial result = Combine(node, depth);
    const auto too_high = [](const auto& term) { return term.first.size() > kMaxDegree; };
    if (result.empty() || result.size() > kMaxTerms || std::ranges::any_of(result, too_high)) {
      return Variable(node.outputs[0]);
    }
    return result;
  }

 private:
  static Polynomial Variable(ValueId id) { return {{std::vector{id}, 1}}; }

  std::optional<double> Scalar(ValueId id) {
    const std::optional<double> scalar = rewriter_.Scalar(id, kMaxRank);
    if (scalar) constant_rank_ = std::max(constant_rank_, rewriter_.Facts(id).min_rank);
    return scalar;
  }

  // Empty if the node makes no polynomial.
  Polynomial Combine(const Node& node, int depth) {
    const Polynomial left = Expand(node.inputs[0], depth);
    if (node.op_type == "Add") return Sum(left, Expand(node.inputs[1], depth));
    if (node.op_type == "Mul") return Product(left, Expand(node.inputs[1], depth));
    const double right = Scalar(node.inputs[1]).value_or(0);
    if (node.op_type == "Div" && right != 0) return Product(left, {{{}, 1 / right}});
    if (node.op_type == "Pow" && right == 2) return Product(left, left);
    if (node.op_type == "Pow" && right == 3) return Product(left, Product(left, left));
    return {};
  }

  const Rewriter& rewriter_;
  int constant_rank_ = 0;
};

}  // namespace

void RecognizeGelu(Rewriter& rewriter, Node& node) {
  if (node.op_type != "Mul" && node.op_type != "Div" && node.op_type != "Add") return;
  Expander expander(rewriter);
  const Polynomial whole = expander.Expand(node);

  // It must be x/2 + x * gate/2.
  const auto degree = [](const auto& term) { return term.first.size(); };
  const auto linear = std::ranges::find(whole, 1U, degree);
  const auto gated = std::ranges::find(whole, 2U, degree);
  if (linear == whole.end() || gated == whole.end()) return;
  const ValueId x = linear->first[0];
  const ValueId gate = gated->first[gated->first[0] == x ? 1 : 0];
  const DataType type = rewriter.TypeOf(node.outputs[0]);
  if (!Near(whole, Product({{std::vector{x}, 0.5}}, {{{}, 1}, {std::vector{gate}, 1}}), type))
    return;

  const Node* erf = rewriter.PrivateMaker(gate, "Erf");
  const Node* sigmoid = erf != nullptr ? erf : rewriter.PrivateMaker(gate, "Tanh");
  if (sigmoid == nullptr) return;
  const double k = std::sqrt(2 / std::numbers::pi);
  const Polynomial argument = erf != nullptr
                                  ? Polynomial{{std::vector{x}, 1 / std::numbers::sqrt2}}
                                  : Polynomial{{std::vector{x}, k}, {{x, x, x}, k * 0.044715}};
  if (!Near(expander.Expand(sigmoid->inputs[0]), argument, type)) return;
  if (expander.constant_rank() > rewriter.Facts(x).min_rank) return;

  rewriter.Note("GELU");
  node.op_type = "Gelu";
  node.inputs = {x};
  node.attributes = {{"approximate", std::string(erf != nullptr ? "none" : "tanh")}};
}

}  // namespace tenon
