#include "core/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "core/ops/attention_contrib.h"
#include "core/ops/registry.h"
#include "core/ops/type_class.h"

namespace tenon {
namespace {

HeadAxes ReadAxes(NodeReader& node, std::string_view name) {
  const Dims usual = {0, 1, 2};
  const Dims axes = node.Ints(name).value_or(usual);
  if (!std::ranges::is_permutation(axes, usual)) {
    node.Fail(InvalidModel(name, " must be an order of [0,1,2], not ", axes));
    return {};
  }
  return {static_cast<int>(axes[0]), static_cast<int>(axes[1]), static_cast<int>(axes[2])};
}

// A window's size, where -1 stands for none.
int64_t ReadReach(NodeReader& node, std::string_view name) {
  const int64_t size = node.Int(name, -1);
  if (size < -1) node.Fail(InvalidModel(name, " must be at least -1, not ", size));
  return size < 0 ? ScoreRule::kUnlimited : std::min(size, ScoreRule::kUnlimited);
}

}  // namespace

AttentionOp::AttentionOp(NodeReader& node, const OpTraits& traits) : Op(traits) {
  const auto& [keys, values] = traits.carries;
  if (values.input >= 0 && node.has_input(keys.input) != node.has_input(values.input)) {
    node.Fail(InvalidModel("past_key and past_value must come together"));
  }
}

std::array<Carry, 2> AttentionOp::PairOfCarries(int past_key, HeadAxes axes, int beams) {
  return {Carry{past_key, 1, axes.batch, axes.position, beams},
          Carry{past_key + 1, 2, axes.batch, axes.position, beams}};
}

absl::Status AttentionOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const AttentionLayout layout, LayOut(inputs));
  const AttentionSizes& s = layout.sizes;
  if (layout.joined) {
    TENON_ASSIGN_OR_RETURN(const int64_t width, CheckedMultiply(s.heads, s.value_size));
    outputs[0] = {s.batch, s.queries, width};
  } else {
    outputs[0] = output_axes_.Shape(s.batch, s.heads, s.queries, s.value_size);
  }
  if (outputs.size() > 1) outputs[1] = kv_axes_.Shape(s.batch, s.kv_heads, s.keys, s.key_size);
  if (outputs.size() > 2) outputs[2] = kv_axes_.Shape(s.batch, s.kv_heads, s.keys, s.value_size);
  return absl::OkStatus();
}

// Along the batch, where there is nothing to it but queries, keys, values and masks.
ByBlock AttentionOp::InputsAlong(int axis, Args inputs, const Dims& output) const {
  const AttentionLayout layout = *LayOut(inputs);
  if (axis != 0 || output_axes_.batch != 0 || kv_axes_.batch != 0 || layout.past_key.exists())
    return {};
  ByBlock cut;
  for (int i = 0; i < inputs.size(); ++i) {
    if (!inputs.has(i)) continue;
    const std::array operands = {&layout.query, &layout.key, &layout.value, &layout.bias,
                                 &layout.keep};
    const auto* const operand = std::ranges::find(operands, i, &HeadLayout::argument);
    if (operand == operands.end()) return {};
    if ((*operand)->batch.size == 1) continue;
    if (inputs[i].rank() == 0 || inputs[i].shape[0] != output[0]) return {};
    cut.insert(i);
  }
  return cut;
}

void AttentionOp::LayOutResults(Args outputs, AttentionLayout& layout) const {
  layout.output = layout.joined ? *HeadLayout::OfJoined(outputs, 0, layout.sizes.heads)
                                : HeadLayout::Of(outputs, 0, output_axes_);
  layout.present_key = HeadLayout::Of(outputs, 1, kv_axes_);
  layout.present_value = HeadLayout::Of(outputs, 2, kv_axes_);
}

ScoreRule AttentionOp::RuleFor(const AttentionSizes& sizes) const {
  ScoreRule rule = rule_;
  if (!rule.scale) rule.scale = 1 / std::sqrt(std::max(static_cast<float>(sizes.key_size), 1.0F));
  // A sum over no keys is zero, whatever its weights would have been.
  if (sizes.keys == 0) rule.zeros = ScoreRule::Zeros::kIfEmpty;
  return rule;
}

int64_t AttentionOp::ReadHeads(NodeReader& node, std::string_view name) {
  constexpr int64_t kMostHeads = int64_t{1} << 31;
  const auto heads = node.Require<int64_t>(name);
  if (heads >= 1 && heads <= kMostHeads) return heads;
  node.Fail(InvalidModel(name, " must be between 1 and ", kMostHeads, ", not ", heads));
  return 1;
}

absl::Status AttentionOp::ExpectSameFloats(std::span<const ValueType> inputs,
                                           std::initializer_list<int> positions) {
  const int first = *positions.begin();
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, first, TypeClass::kFloat));
  for (const int position : positions) {
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, position, {inputs[first].element}));
  }
  return absl::OkStatus();
}

absl::Status AttentionOp::ExpectRank(Args inputs, std::initializer_list<int> positions, int rank) {
  for (const int i : positions) {
    if (inputs.has(i) && inputs[i].rank() != rank) {
      return InvalidArgument("input ", i, " is ", inputs[i].shape, " but must have rank ", rank);
    }
  }
  return absl::OkStatus();
}

absl::Status AttentionOp::AddPasts(Args inputs, AttentionLayout& layout) const {
  const auto& [keys, values] = traits().carries;
  TENON_RETURN_IF_ERROR(ExpectRank(inputs, {keys.input, values.input}, 4));
  layout.past_key = HeadLayout::Of(inputs, keys.input, kv_axes_);
  layout.past_value = HeadLayout::Of(inputs, values.input, kv_axes_);
  return layout.Measure();
}

FusedAttentionOp::FusedAttentionOp(NodeReader& node)
    : AttentionOp(node, {.carries = PairOfCarries(5, ReadAxes(node, "kv_axes"), 7)}) {
  using enum ScoreRule::Zeros;
  kv_axes_ = ReadAxes(node, "kv_axes");
  output_axes_ = ReadAxes(node, "output_axes");
  rule_.scale = node.Float("scale", 1);
  rule_.softcap = node.Float("softcap", 0);
  rule_.fill = node.Float("fill", rule_.fill);
  rule_.zeros = node.Flag("nan_to_zero", false) ? kIfNaN : kNever;
  if (node.has_input(7) && !node.has_input(5)) node.Fail(InvalidModel("beam_idx needs a past"));
}

absl::Status FusedAttentionOp::InferTypes(std::span<const ValueType> inputs,
                                          std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectSameFloats(inputs, {0, 1, 2, 3, 5, 6}));
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 4, {DataType::kBool}));
  std::ranges::fill(outputs, inputs[0]);
  return ExpectTensorOf(inputs, 7, {DataType::kInt32, DataType::kInt64});
}

absl::StatusOr<AttentionLayout> FusedAttentionOp::LayOut(Args inputs) const {
  AttentionLayout layout;
  const absl::Status status = Fit(inputs, layout);
  if (!status.ok()) return absl::FailedPreconditionError(status.message());
  return layout;
}

absl::Status FusedAttentionOp::Fit(Args inputs, AttentionLayout& layout) const {
  TENON_RETURN_IF_ERROR(ExpectRank(inputs, {0, 1, 2}, 4));
  layout.query = HeadLayout::Of(inputs, 0);
  layout.key = HeadLayout::Of(inputs, 1, kv_axes_);
  layout.value = HeadLayout::Of(inputs, 2, kv_axes_);
  if (inputs.has(7)) {
    layout.beams = 7;
    if (inputs[7].shape != Dims{layout.query.batch.size}) {
      return InvalidArgument("beam_idx is ", inputs[7].shape, " but the batch is ",
                             layout.query.batch.size);
    }
  }
  TENON_RETURN_IF_ERROR(AddPasts(inputs, layout));
  TENON_ASSIGN_OR_RETURN(layout.bias, HeadLayout::OfMask(inputs, 3));
  TENON_ASSIGN_OR_RETURN(layout.keep, HeadLayout::OfMask(inputs, 4));
  return layout.CheckMasks(layout.sizes.keys);
}

StandardAttentionOp::StandardAttentionOp(NodeReader& node)
    : AttentionOp(node, {.carries = PairOfCarries(4)}), pads_mask_(node.opset() >= 24) {
  if (node.Int("q_num_heads", 0) != 0) heads_ = ReadHeads(node, "q_num_heads");
  if (node.Int("kv_num_heads", 0) != 0) kv_heads_ = ReadHeads(node, "kv_num_heads");
  rule_.scale = node.Find<float>("scale");
  rule_.softcap = node.Float("softcap", 0);
  rule_.reach_back = ReadReach(node, "left_window_size");
  rule_.reach_ahead = ReadReach(node, "right_window_size");
  if (node.Flag("is_causal", false)) rule_.reach_ahead = 0;
  const int64_t mode = node.Int("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) node.Fail(InvalidModel("there is no qk_matmul_output_mode ", mode));
  stage_ = static_cast<Stage>(std::clamp<int64_t>(mode, 0, 3));
  if (node.has_input(kLengths) && node.has_input(4)) {
    node.Fail(InvalidModel("nonpad_kv_seqlen cannot be used with a past"));
  }
}

absl::Status StandardAttentionOp::InferTypes(std::span<const ValueType> inputs,
                                             std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectSameFloats(inputs, {0, 1, 4}));
  TENON_RETURN_IF_ERROR(ExpectSameFloats(inputs, {2, 5}));
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 3, TypeClass::kNumberOrBool));
  std::ranges::fill(outputs, inputs[0]);
  if (outputs.size() > 2) outputs[2] = inputs[2];
  return ExpectTensorOf(inputs, kLengths, {DataType::kInt64});
}

absl::Status StandardAttentionOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_RETURN_IF_ERROR(AttentionOp::InferShapes(inputs, outputs));
  if (outputs.size() > kScores) {
    const AttentionSizes s = LayOut(inputs)->sizes;
    outputs[kScores] = {s.batch, s.heads, s.queries, s.keys};
  }
  return absl::OkStatus();
}

absl::StatusOr<AttentionLayout> StandardAttentionOp::LayOut(Args inputs) const {
  AttentionLayout layout;
  layout.joined = inputs[0].rank() == 3;
  if (layout.joined) {
    if (heads_ == 0 || kv_heads_ == 0) {
      return InvalidArgument("3-D inputs need the attributes q_num_heads and kv_num_heads");
    }
    TENON_ASSIGN_OR_RETURN(layout.query, HeadLayout::OfJoined(inputs, 0, heads_));
    TENON_ASSIGN_OR_RETURN(layout.key, HeadLayout::OfJoined(inputs, 1, kv_heads_));
    TENON_ASSIGN_OR_RETURN(layout.value, HeadLayout::OfJoined(inputs, 2, kv_heads_));
  } else {
    TENON_RETURN_IF_ERROR(ExpectRank(inputs, {0, 1, 2}, 4));
    layout.query = HeadLayout::Of(inputs, 0);
    layout.key = HeadLayout::Of(inputs, 1);
    layout.value = HeadLayout::Of(inputs, 2);
  }
  TENON_RETURN_IF_ERROR(AddPasts(inputs, layout));
  TENON_ASSIGN_OR_RETURN(const HeadLayout mask, HeadLayout::OfMask(inputs, 3));
  (mask.type == DataType::kBool ? layout.keep : layout.bias) = mask;
  TENON_RETURN_IF_ERROR(layout.CheckMasks(CoveredKeys(layout)));
  if (inputs.has(kLengths) && inputs[kLengths].shape != Dims{layout.sizes.batch}) {
    return InvalidArgument("nonpad_kv_seqlen is ", inputs[kLengths].shape, " but the batch is ",
                           layout.sizes.batch);
  }
  return layout;
}

int64_t StandardAttentionOp::CoveredKeys(const AttentionLayout& layout) const {
  const HeadLayout& mask = layout.keep.exists() ? layout.keep : layout.bias;
  return pads_mask_ && mask.exists() ? std::min(mask.element.size, layout.sizes.keys)
                                     : layout.sizes.keys;
}

TensorScatterOp::TensorScatterOp(NodeReader& node)
    : Op({.carries = {Carry{.input = 0, .output = 0}}}), axis_(node.Int("axis", -2)) {
  const std::string mode = node.String("mode", "linear");
  circular_ = mode == "circular";
  if (!circular_ && mode != "linear") node.Fail(InvalidModel("there is no mode \"", mode, "\""));
}

absl::Status TensorScatterOp::InferTypes(std::span<const ValueType> inputs,
                                         std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(Op::InferTypes(inputs.first(2), outputs));
  return ExpectTensorOf(inputs, 2, {DataType::kInt64});
}

absl::Status TensorScatterOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& cache = inputs[0].shape;
  const Dims& update = inputs[1].shape;
  TENON_ASSIGN_OR_RETURN(const int along, NormalizeAxis(axis_, cache.size()));
  if (along == 0) return InvalidArgument("the axis cannot be the batch's");
  Dims widened = update;
  if (along < update.size()) widened[along] = std::max(update[along], cache[along]);
  if (widened != cache) {
    return InvalidArgument("an update of shape ", update, " does not fit a cache of shape ", cache,
                           " along axis ", along);
  }
  if (inputs.has(2) && inputs[2].shape != Dims{cache[0]}) {
    return InvalidArgument("write_indices is ", inputs[2].shape, " but the batch is ", cache[0]);
  }
  outputs[0] = cache;
  return absl::OkStatus();
}

std::span<const OpRow> AttentionOps() {
  static constexpr OpRow kRows[] = {
      {"Attention", {3, 7}, {1, 4}, New<StandardAttentionOp>},
      {"TensorScatter", {2, 3}, {1, 1}, New<TensorScatterOp>},
      {"com.microsoft.Attention", {2, 7}, {1, 2}, New<ProjectedAttentionOp>},
      {"com.microsoft.GroupQueryAttention", {1, 17}, {1, 4}, New<GroupQueryAttentionOp>},
      {"com.microsoft.MultiHeadAttention", {1, 10}, {1, 4}, New<MultiHeadAttentionOp>},
      {"tenon.Attention", {3, 8}, {1, 3}, New<FusedAttentionOp>},
  };
  return kRows;
}

}  // namespace tenon
