#include "core/ops/recurrent.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/strings/match.h"
#include "core/ops/registry.h"

namespace tenon {
namespace {

struct ActivationRow {
  std::string_view name;
  int parameters;
  GateActivation defaults;
};

constexpr auto kActivations = std::to_array<ActivationRow>({
    {"Sigmoid", 0, {GateActivation::kSigmoid}},
    {"Tanh", 0, {GateActivation::kTanh}},
    {"Relu", 0, {GateActivation::kRelu}},
    {"Affine", 2, {GateActivation::kAffine, 1, 0}},
    {"LeakyRelu", 1, {GateActivation::kLeakyRelu, 0.01F}},
    {"ThresholdedRelu", 1, {GateActivation::kThresholdedRelu, 1}},
    {"ScaledTanh", 2, {GateActivation::kScaledTanh, 1, 1}},
    {"HardSigmoid", 2, {GateActivation::kHardSigmoid, 0.2F, 0.5F}},
    {"Elu", 1, {GateActivation::kElu, 1}},
    {"Softsign", 0, {GateActivation::kSoftsign}},
    {"Softplus", 0, {GateActivation::kSoftplus}},
});

// Only the functions that have an alpha or a beta take the next of those lists.
std::vector<GateActivation> ReadActivations(NodeReader& node, Cell cell, int directions) {
  using Names = std::vector<std::string>;
  const Names usual = cell == Cell::kRnn   ? Names{"Tanh"}
                      : cell == Cell::kGru ? Names{"Sigmoid", "Tanh"}
                                           : Names{"Sigmoid", "Tanh", "Tanh"};
  const Names names = node.Find<Names>("activations").value_or(usual);
  if (names.size() != usual.size() && names.size() != 2 * usual.size()) {
    node.Fail(InvalidModel("activations must have ", usual.size(), " entries for each direction"));
    return {};
  }
  std::array lists = {
      node.Find<std::vector<float>>("activation_alpha").value_or(std::vector<float>()),
      node.Find<std::vector<float>>("activation_beta").value_or(std::vector<float>())};
  std::vector<GateActivation> activations;
  for (size_t i = 0; i < directions * usual.size(); ++i) {
    const std::string& name = names[i % names.size()];
    const auto* const row = std::ranges::find_if(
        kActivations, [&](const auto& each) { return absl::EqualsIgnoreCase(each.name, name); });
    if (row == kActivations.end()) {
      node.Fail(InvalidModel("activation \"", name, "\" is unknown"));
      return {};
    }
    GateActivation& activation = activations.emplace_back(row->defaults);
    for (int k = 0; k < row->parameters; ++k) {
      if (lists[k].empty()) continue;
      (k == 0 ? activation.alpha : activation.beta) = lists[k].front();
      lists[k].erase(lists[k].begin());
    }
  }
  return activations;
}

}  // namespace

RecurrentOp::RecurrentOp(NodeReader& node, Cell cell)
    : Op({.only_float = true}),
      cell(cell),
      batch_first(node.Flag("layout", false)),
      input_forget(node.Flag("input_forget", false)),
      linear_before_reset(node.Flag("linear_before_reset", false)),
      clip(node.Find<float>("clip")),
      direction_(node.Choice<Direction>("direction", "forward",
                                        {{"forward", Direction::kForward},
                                         {"reverse", Direction::kReverse},
                                         {"bidirectional", Direction::kBoth}})),
      activations_(ReadActivations(node, cell, directions())) {
  if (clip.value_or(0) < 0) node.Fail(InvalidModel("clip cannot be negative"));
}

absl::Status RecurrentOp::InferTypes(std::span<const ValueType> inputs,
                                     std::span<ValueType> outputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    TENON_RETURN_IF_ERROR(
        ExpectTensorOf(inputs, i, {i == kLengths ? DataType::kInt32 : DataType::kFloat32}));
  }
  std::ranges::fill(outputs, inputs[kX]);
  return absl::OkStatus();
}

RecurrentOp::Sizes RecurrentOp::SizesOf(Args inputs) const {
  const Dims& x = inputs[kX].shape;
  return {x[batch_first ? 1 : 0], x[batch_first ? 0 : 1], x[2], inputs[kR].shape[2]};
}

absl::Status RecurrentOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  if (inputs[kX].rank() != 3 || inputs[kR].rank() != 3) {
    return InvalidArgument("X and R must have three axes, not shapes ", inputs[kX].shape, " and ",
                           inputs[kR].shape);
  }
  const auto [steps, batch, input, hidden] = SizesOf(inputs);
  const int64_t ways = directions();
  const Dims state = batch_first ? Dims{batch, ways, hidden} : Dims{ways, batch, hidden};
  for (const auto& [position, name, expected] :
       std::initializer_list<std::tuple<int, std::string_view, Dims>>{
           {kW, "W", {ways, gates() * hidden, input}},
           {kR, "R", {ways, gates() * hidden, hidden}},
           {kBias, "B", {ways, 2 * hidden * gates()}},
           {kLengths, "sequence_lens", {batch}},
           {kInitialH, "initial_h", state},
           {kInitialC, "initial_c", state},
           {kPeepholes, "P", {ways, 3 * hidden}}}) {
    if (!inputs.has(position) || inputs[position].shape == expected) continue;
    return InvalidArgument(name, " has shape ", inputs[position].shape, ", not ", expected);
  }
  std::ranges::fill(outputs, state);
  if (!outputs.empty())
    outputs[0] = batch_first ? Dims{batch, steps, ways, hidden} : Dims{steps, ways, batch, hidden};
  return absl::OkStatus();
}

std::span<const OpRow> RecurrentOps() {
  static constexpr OpRow kRows[] = {
      {"GRU", {3, 6}, {0, 2}, New<RecurrentOp, Cell::kGru>},
      {"LSTM", {3, 8}, {0, 3}, New<RecurrentOp, Cell::kLstm>},
      {"RNN", {3, 6}, {0, 2}, New<RecurrentOp, Cell::kRnn>},
  };
  return kRows;
}

}  // namespace tenon
