// A node that moves to [N,H,W,C] makes a twin of its result, and a Transpose then makes the result
// from the twin. Its readers move too if they can, so most of those Transposes end as dead code.
#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/ops/channels_last.h"
#include "core/ops/registry.h"
#include "core/optimizer/affine.h"
#include "core/optimizer/cpu_arrangement.h"
#include "core/optimizer/rewriter.h"

namespace tenon {
namespace {

using List = std::vector<int64_t>;

constexpr std::string_view kConv = "tenon.ChannelsLastConv";
constexpr std::string_view kTwin = "channels last";
// Permutations. The second also tells where each axis of an image lies in its twin.
constexpr std::array<int64_t, 4> kToTwin = {0, 2, 3, 1};
constexpr std::array<int64_t, 4> kFromTwin = {0, 3, 1, 2};
// Filters go in the lanes of a vector, so a layer with fewer does not pay for two Transposes.
constexpr int64_t kLeastFilters = 16;

List ListOf(std::span<const int64_t> entries) { return {entries.begin(), entries.end()}; }

// Empty if one of them is no axis of an image.
std::optional<List> AxesInTwin(List axes) {
  for (int64_t& axis : axes) {
    if (axis < -4 || axis >= 4) return std::nullopt;
    axis = kFromTwin[(axis + 4) % 4];
  }
  return axes;
}

class Mover {
 public:
  // By the value of which they are twins.
  using Twins = std::unordered_map<ValueId, ValueId>;

  Mover(Rewriter& rewriter, Twins& twins, const Node& node)
      : rewriter_(rewriter), twins_(twins), node_(node) {}

  void Move() {
    const std::string& op = node_.op_type;
    if (op == "Conv" || op == "tenon.FusedConv") return MoveConv();
    const auto has_twin = [&](ValueId id) { return TwinOf(id) != kOmitted; };
    const auto follows = [&](ValueId id) { return ComesFromTwin(id); };
    if (std::ranges::none_of(node_.inputs, follows) || !node_.subgraphs.empty()) return;
    if (op == "Relu" && AbsorbInConv(kConv, "", {{"activation", std::string("Relu")}})) return;
    if (op == "Concat" && std::ranges::all_of(node_.inputs, has_twin)) return MoveAlongAxis();
    if (MoveElementwise() || !follows(node_.inputs[0])) return;

    if (op == "MaxPool" || op == "AveragePool") MovePool();
    if (op == "BatchNormalization") MoveBatchNorm();
    if (op == "Split") MoveAlongAxis();
    if (op == "GlobalAveragePool") MoveReduction("ReduceMean", List{2, 3});
    if (op == "ReduceMean" || op == "ReduceMax") MoveReduction(op, ListArgument("axes", 1));
    if (op == "Resize" || op == "Upsample") MoveWithAxes(ListArgument("axes", std::nullopt), {});
    if (op == "Pad" || op == "Slice") MoveWithAxes(ListArgument("axes", 3), 3);
    if (op == "Transpose" && std::ranges::equal(PermutationOf(&node_), kToTwin)) {
      EmitInstead(MakeNode("Identity", {TwinOf(node_.inputs[0])}));
    }
  }

 private:
  ValueId TwinOf(ValueId id) const {
    const auto found = twins_.find(id);
    // One of a subgraph is of no use outside it.
    return found != twins_.end() && rewriter_.Maker(found->second) ? found->second : kOmitted;
  }

  // Otherwise the value is there anyway, and a node that reads it may as well stay.
  bool ComesFromTwin(ValueId id) const {
    return TwinOf(id) != kOmitted && InputOf(rewriter_.Maker(id, "Transpose"), 0) == TwinOf(id);
  }

  ValueId MakeTwinOf(ValueId id, bool guarded) {
    if (const ValueId twin = TwinOf(id); twin != kOmitted) return twin;
    const Node* transpose = rewriter_.Maker(id, "Transpose");
    if (std::ranges::equal(PermutationOf(transpose), kFromTwin)) return transpose->inputs[0];
    const ValueId image = guarded ? rewriter_.Guard(kTwin, {{id, "N,C,H,W"}}) : id;
    const ValueId twin = rewriter_.Emit("Transpose", {image}, {{"perm", ListOf(kToTwin)}});
    // What fails as a guard must not come to serve the graph that is run when guards fail.
    if (!guarded) twins_[id] = twin;
    return twin;
  }

  // The node as it is, but for the twins that it reads.
  Node WithTwins(size_t inputs) const {
    Node moved = node_;
    for (ValueId& id : std::span(moved.inputs).first(inputs)) id = TwinOf(id);
    return moved;
  }

  // `moved` makes the twins of the node's outputs.
  void EmitTwins(Node moved) {
    moved.outputs.clear();
    for (const ValueId id : node_.outputs)
      moved.outputs.push_back(rewriter_.AddValueLike(id, kTwin));
    const std::vector<ValueId> twins = moved.outputs;
    rewriter_.Emit(std::move(moved));
    for (size_t i = 0; i < twins.size(); ++i) {
      Node back = MakeNode("Transpose", {twins[i]}, {{"perm", ListOf(kFromTwin)}});
      back.outputs = {rewriter_.Retire(node_, i)};
      twins_[back.outputs[0]] = twins[i];
      rewriter_.Emit(std::move(back));
    }
  }

  // `other` makes the node's output itself.
  void EmitInstead(Node other) {
    other.outputs = {rewriter_.Retire(node_)};
    rewriter_.Emit(std::move(other));
  }

  // An attribute or else a constant input: empty if it is not known, and all axes if it is absent.
  std::optional<List> ListArgument(std::string_view name, std::optional<size_t> input) const {
    if (auto listed = NodeReader(node_).Find<List>(name)) return listed;
    const ValueId id = input ? InputOf(&node_, *input) : kOmitted;
    if (id == kOmitted) return List{0, 1, 2, 3};
    const Constant* constant = rewriter_.ConstantOf(id);
    if (constant == nullptr || constant->size() > 4) return std::nullopt;
    absl::StatusOr<List> values = constant->Values<int64_t>();
    return values.ok() ? std::optional(*std::move(values)) : std::nullopt;
  }

  ValueId AddList(const List& list) {
    return rewriter_.AddConstant("axes", Constant::Of({std::ssize(list)}, list));
  }

  void MoveConv() {
    const ConstantPtr filters = rewriter_.Floats(node_.inputs[1]);
    if (!filters || filters->shape().size() != 4 || filters->size() == 0) return;
    const Dims& shape = filters->shape();
    NodeReader attributes(node_);
    const int64_t groups = attributes.Int("group", 1);
    const std::string activation = attributes.String("activation", "Relu");
    const bool follows = ComesFromTwin(node_.inputs[0]);
    const bool suits = groups == 1 ? follows || shape[0] >= kLeastFilters
                                   : follows && shape[0] == groups && shape[1] == 1;
    if (!suits || (activation != "Relu" && !activation.empty())) return;

    Node conv = MakeNode(kConv, node_.inputs, node_.attributes);
    conv.inputs[0] = MakeTwinOf(conv.inputs[0], /*guarded=*/false);
    // A residual of another rank is the fusion's fault, not the request's.
    if (InputOf(&conv, 3) != kOmitted)
      conv.inputs[3] = MakeTwinOf(conv.inputs[3], /*guarded=*/true);
    EmitTwins(std::move(conv));
  }

  // Has the convolution that makes the node's input, and serves nothing else, do its work too.
  bool AbsorbInConv(std::string_view op_type, std::string_view prefix, const Attributes& more) {
    const Node* conv = rewriter_.Maker(TwinOf(node_.inputs[0]), kConv);
    if (conv == nullptr || rewriter_.IsShared(node_.inputs[0]) || InputOf(conv, 3) != kOmitted) {
      return false;
    }
    Node joint = *conv;
    joint.op_type = op_type;
    joint.inputs.resize(3, kOmitted);
    for (const auto& [name, value] : more) joint.attributes[absl::StrCat(prefix, name)] = value;
    EmitTwins(std::move(joint));
    return true;
  }

  void MovePool() {
    if (node_.outputs.size() > 1) return;
    if (node_.op_type == "MaxPool" &&
        AbsorbInConv("tenon.ChannelsLastConvMaxPool", ChannelsLastConvOp::kPoolPrefix,
                     node_.attributes)) {
      return;
    }
    EmitTwins(MakeNode("tenon.ChannelsLast" + node_.op_type, {TwinOf(node_.inputs[0])},
                       node_.attributes));
  }

  // As a depthwise convolution of one tap, which can take in a Relu.
  void MoveBatchNorm() {
    const Constant* scale = rewriter_.ConstantOf(node_.inputs[1]);
    const int64_t channels = scale != nullptr ? scale->size() : 0;
    if (channels == 0) return;
    const std::optional<Affine> affine = Affine::OfBatchNorm(rewriter_, node_, channels);
    if (!affine || !affine->finite()) return;
    EmitTwins(
        MakeNode(kConv,
                 {TwinOf(node_.inputs[0]),
                  rewriter_.AddConstant("scale", Constant::Of({channels, 1, 1, 1}, affine->scale)),
                  rewriter_.AddConstant("shift", Constant::Of({channels}, affine->shift))},
                 {{"group", channels}}));
  }

  void MoveAlongAxis() {
    const std::optional<List> axis = AxesInTwin({NodeReader(node_).Int("axis", 0)});
    if (!axis || std::ranges::count(node_.outputs, kOmitted) > 0) return;
    Node moved = WithTwins(node_.op_type == "Concat" ? node_.inputs.size() : 1);
    moved.attributes["axis"] = axis->front();
    EmitTwins(std::move(moved));
  }

  // The moved node takes its axes as this input, or else as an attribute.
  void MoveWithAxes(const std::optional<List>& listed, std::optional<size_t> input) {
    const std::optional<List> axes = listed ? AxesInTwin(*listed) : std::nullopt;
    // Without axes, a Slice has as many as it has starts.
    if (!axes || (node_.op_type == "Slice" && InputOf(&node_, 3) == kOmitted)) return;
    Node moved = WithTwins(1);
    if (input) {
      moved.inputs.resize(std::max(moved.inputs.size(), *input + 1), kOmitted);
      moved.inputs[*input] = AddList(*axes);
    } else {
      moved.attributes["axes"] = *axes;
    }
    EmitTwins(std::move(moved));
  }

  void MoveReduction(std::string_view op_type, const std::optional<List>& listed) {
    std::optional<List> axes = listed ? AxesInTwin(*listed) : std::nullopt;
    if (!axes) return;
    std::ranges::sort(*axes);
    const bool keeps = NodeReader(node_).Flag("keepdims", true);
    if (axes != List{1, 2} && (!keeps || axes != List{3})) return;
    Node moved = MakeNode(op_type, {TwinOf(node_.inputs[0]), AddList(*axes)},
                          {{"keepdims", int64_t{keeps}}});
    keeps ? EmitTwins(std::move(moved)) : EmitInstead(std::move(moved));
  }

  // Each input must have a twin, or be a constant that varies along the channels at most.
  bool MoveElementwise() {
    const absl::StatusOr<std::unique_ptr<Op>> op = MakeOp(node_);
    if (!op.ok() || node_.outputs.size() > 1) return false;
    const OpTraits& traits = (*op)->traits();
    if (!traits.elementwise || !traits.shape_inputs.empty() || !traits.value_inputs.empty()) {
      return false;
    }
    Node moved = node_;
    for (ValueId& id : moved.inputs) {
      if (id == kOmitted) continue;
      id = TwinOf(id) != kOmitted ? TwinOf(id) : AlongLastAxis(id);
      if (id == kOmitted) return false;
    }
    EmitTwins(std::move(moved));
    return true;
  }

  ValueId AlongLastAxis(ValueId id) {
    const Constant* constant = rewriter_.ConstantOf(id);
    if (constant == nullptr || constant->shape().size() > 4) return kOmitted;
    const int64_t size = constant->size();
    if (size == 1) return id;
    const auto values = rewriter_.PerChannel(id, 4, -3, size);
    if (!values || size == 0) return kOmitted;
    return rewriter_.AddConstant(kTwin, Constant::Of({size}, *values));
  }

  Rewriter& rewriter_;
  Twins& twins_;
  const Node& node_;
};

}  // namespace

void PutChannelsLast(Model& model) {
  if (!HasNode(model.graph, {"Conv", "tenon.FusedConv"})) return;
  Mover::Twins twins;
  Rewriter::Visit(model,
                  [&](Rewriter& rewriter, Node& node) { Mover(rewriter, twins, node).Move(); });
}

}  // namespace tenon
