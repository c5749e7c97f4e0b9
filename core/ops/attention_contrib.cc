#include "core/ops/attention_contrib.h"

#include <algorithm>
#include <string_view>
#include <tuple>
#include <utility>

namespace tenon {
namespace {

// Inputs from `first` on.
void RefuseInputs(NodeReader& node, int first, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (node.has_input(first++)) node.Fail(NotImplemented("input ", name, " is not supported"));
  }
}

void RefuseFlag(NodeReader& node, std::string_view name) {
  if (node.Flag(name, false)) node.Fail(NotImplemented("attribute ", name, " is not supported"));
}

// Zero stands for the default.
std::optional<float> ReadScale(NodeReader& node) {
  const float scale = node.Float("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

absl::Status ExpectVector(Args inputs, int index, std::string_view name, int64_t size) {
  if (!inputs.has(index) || inputs[index].shape == Dims{size}) return absl::OkStatus();
  return InvalidArgument(name, " is ", inputs[index].shape, " but must be ", Dims{size});
}

// Part `part` of an input [batch, position, head, part, element].
HeadLayout Unpack(Args inputs, int index, int part) {
  const Tensor& packed = inputs[index];
  const auto axis = [&](int i) { return HeadLayout::Axis{packed.shape[i], packed.strides[i]}; };
  return {index, packed.type, part * packed.strides[3], axis(0), axis(2), axis(1), axis(4)};
}

// The keys and the values of an argument [2, batch, head, position, element].
std::pair<HeadLayout, HeadLayout> Unstack(Args arguments, int index) {
  const HeadLayout keys = HeadLayout::Of(arguments, index, {}, 1);
  HeadLayout values = keys;
  if (keys.exists()) values.offset = arguments[index].strides[0];
  return {keys, values};
}

}  // namespace

GroupQueryAttentionOp::GroupQueryAttentionOp(NodeReader& node)
    : AttentionOp(node, {.value_inputs = {kTotalLength}, .carries = PairOfCarries(kPastKey)}),
      heads_(ReadHeads(node, "num_heads")),
      kv_heads_(ReadHeads(node, "kv_num_heads")),
      rotates_(node.Flag("do_rotary", false)),
      interleaved_(node.Flag("rotary_interleaved", false)),
      smooth_(node.Int("smooth_softmax", 0) == 1) {
  rule_.scale = ReadScale(node);
  rule_.softcap = node.Float("softcap", 0);
  if (node.Flag("causal", true)) rule_.reach_ahead = 0;
  if (const int64_t window = node.Int("local_window_size", -1); window > 0) {
    rule_.reach_back = std::min(window - 1, ScoreRule::kUnlimited);
  } else if (window != -1) {
    node.Fail(InvalidModel("local_window_size must be positive or -1, not ", window));
  }

  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) {
    if (node.String(name, "NONE") == "NONE") continue;
    node.Fail(NotImplemented("a quantised cache (", name, ") is not supported"));
  }
  // sliding_window_cache only allows old keys to be evicted, and all are kept.
  RefuseFlag(node, "qk_output");
  RefuseInputs(node, kSinks + 1,
               {"k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"});
  if (!node.has_input(kLastPositions) || !node.has_input(kTotalLength)) {
    node.Fail(InvalidModel("seqlens_k and total_sequence_length are required"));
  }
  if (node.has_input(kKey) != node.has_input(kValue)) {
    node.Fail(InvalidModel("key and value must come together"));
  }
  if (rotates_ && !(node.has_input(kCos) && node.has_input(kSin))) {
    node.Fail(InvalidModel("do_rotary needs cos_cache and sin_cache"));
  }
}

absl::Status GroupQueryAttentionOp::InferTypes(std::span<const ValueType> inputs,
                                               std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectSameFloats(
      inputs, {kQuery, kKey, kValue, kPastKey, kPastValue, kCos, kSin, kBias, kSinks}));
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, kLastPositions, {DataType::kInt32}));
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, kTotalLength, {DataType::kInt32}));
  std::ranges::fill(outputs, inputs[0]);
  return ExpectTensorOf(inputs, kPositions, {DataType::kInt64});
}

absl::StatusOr<AttentionLayout> GroupQueryAttentionOp::LayOut(Args inputs) const {
  AttentionLayout layout = {.joined = true, .edits_keys = rotates_};
  if (inputs.has(kKey)) {
    TENON_ASSIGN_OR_RETURN(layout.query, HeadLayout::OfJoined(inputs, kQuery, heads_));
    TENON_ASSIGN_OR_RETURN(layout.key, HeadLayout::OfJoined(inputs, kKey, kv_heads_));
    TENON_ASSIGN_OR_RETURN(layout.value, HeadLayout::OfJoined(inputs, kValue, kv_heads_));
  } else {
    TENON_ASSIGN_OR_RETURN(const HeadLayout packed,
                           HeadLayout::OfJoined(inputs, kQuery, heads_ + 2 * kv_heads_));
    layout.query = packed.SomeHeads(0, heads_);
    layout.key = packed.SomeHeads(heads_, kv_heads_);
    layout.value = packed.SomeHeads(heads_ + kv_heads_, kv_heads_);
  }
  TENON_RETURN_IF_ERROR(AddPasts(inputs, layout));
  AttentionSizes& sizes = layout.sizes;
  if (sizes.new_keys != sizes.queries) {
    return NotImplemented("there must be a key for each query, not ", sizes.new_keys, " for ",
                          sizes.queries);
  }

  if (inputs[kLastPositions].size() != sizes.batch) {
    return InvalidArgument("seqlens_k is ", inputs[kLastPositions].shape, " but the batch is ",
                           sizes.batch);
  }
  if (inputs[kTotalLength].size() != 1) {
    return InvalidArgument("total_sequence_length is ", inputs[kTotalLength].shape,
                           " but must be one number");
  }
  const int64_t total = *inputs[kTotalLength].as<int32_t>();
  if (total < sizes.queries) {
    return InvalidArgument("total_sequence_length is ", total, " but there are ", sizes.queries,
                           " new tokens");
  }
  sizes.keys = std::max(sizes.past_keys, total);

  TENON_ASSIGN_OR_RETURN(layout.bias, HeadLayout::OfMask(inputs, kBias));
  TENON_RETURN_IF_ERROR(layout.CheckMasks(std::max(total, layout.bias.element.size)));
  TENON_RETURN_IF_ERROR(ExpectVector(inputs, kSinks, "head_sink", heads_));
  if (rotates_) TENON_RETURN_IF_ERROR(CheckRotation(inputs, sizes));
  return layout;
}

absl::Status GroupQueryAttentionOp::CheckRotation(Args inputs, const AttentionSizes& sizes) const {
  const Dims& table = inputs[kCos].shape;
  if (table.size() != 2 || table != inputs[kSin].shape || table[1] > sizes.key_size / 2) {
    return InvalidArgument("cos_cache and sin_cache are ", table, " and ", inputs[kSin].shape,
                           " but must both be [positions,pairs], with at most ", sizes.key_size / 2,
                           " pairs");
  }
  if (inputs.has(kPositions) && inputs[kPositions].shape != Dims{sizes.batch, sizes.queries}) {
    return InvalidArgument("position_ids is ", inputs[kPositions].shape, " but must be ",
                           Dims{sizes.batch, sizes.queries});
  }
  return absl::OkStatus();
}

PaddedAttentionOp::PaddedAttentionOp(NodeReader& node, const OpTraits& traits, int padding_input)
    : AttentionOp(node, traits),
      heads_(ReadHeads(node, "num_heads")),
      padding_input_(padding_input) {
  rule_.scale = ReadScale(node);
  rule_.fill = node.Float("mask_filter_value", -10000);
  rule_.adds_fill = true;
  if (node.Flag("unidirectional", false)) rule_.reach_ahead = 0;
}

absl::Status PaddedAttentionOp::AddMasks(Args inputs, AttentionLayout& layout) const {
  TENON_ASSIGN_OR_RETURN(layout.bias, HeadLayout::OfMask(inputs, kBias));
  if (inputs.has(padding_input_)) {
    const Dims& shape = inputs[padding_input_].shape;
    const int64_t batch = layout.sizes.batch;
    HeadLayout& keep = layout.keep;
    if (shape.size() == 2 || shape.size() == 3) {
      keep = *HeadLayout::OfMask(inputs, padding_input_);
      std::swap(keep.batch, shape.size() == 2 ? keep.position : keep.head);
    } else if (shape.size() == 4 || shape == Dims{3 * batch + 2}) {
      return NotImplemented("a padding mask of shape ", shape, " is not supported");
    } else if (shape != Dims{batch} && shape != Dims{2 * batch}) {
      return InvalidArgument("a padding mask of shape ", shape, " does not fit a batch of ", batch);
    }
  }
  return layout.CheckMasks(layout.sizes.keys);
}

MultiHeadAttentionOp::MultiHeadAttentionOp(NodeReader& node)
    : PaddedAttentionOp(node, {.carries = PairOfCarries(6)}, 4) {
  RefuseInputs(node, 8, {"past_sequence_length", "cache_indirection"});
}

absl::Status MultiHeadAttentionOp::InferTypes(std::span<const ValueType> inputs,
                                              std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectSameFloats(inputs, {0, 1, 2, kProjectionBias, kBias, 6, 7}));
  std::ranges::fill(outputs, inputs[0]);
  return ExpectTensorOf(inputs, padding_input(), {DataType::kInt32});
}

absl::StatusOr<AttentionLayout> MultiHeadAttentionOp::LayOut(Args inputs) const {
  AttentionLayout layout = {.joined = true};
  TENON_RETURN_IF_ERROR(FindOperands(inputs, layout));
  if (layout.query.head.size != heads_ || layout.key.head.size != heads_) {
    return InvalidArgument("the query has ", layout.query.head.size, " heads and the key ",
                           layout.key.head.size, " but num_heads is ", heads_);
  }
  TENON_RETURN_IF_ERROR(AddPasts(inputs, layout));
  TENON_RETURN_IF_ERROR(AddMasks(inputs, layout));
  const AttentionSizes& sizes = layout.sizes;
  TENON_RETURN_IF_ERROR(ExpectVector(inputs, kProjectionBias, "bias",
                                     heads_ * (2 * sizes.key_size + sizes.value_size)));
  // Keys and values that come split into heads have had their bias.
  layout.edits_keys = layout.edits_values =
      inputs.has(kProjectionBias) && !(inputs.has(1) && inputs[1].rank() == 4);
  return layout;
}

absl::Status MultiHeadAttentionOp::FindOperands(Args inputs, AttentionLayout& layout) const {
  const auto is_packed = [&](int index, int64_t parts) {
    return inputs.has(index) && inputs[index].rank() == 5 && inputs[index].shape[3] == parts;
  };
  if (is_packed(0, 3) && !inputs.has(1) && !inputs.has(2)) {
    layout.query = Unpack(inputs, 0, 0);
    layout.key = Unpack(inputs, 0, 1);
    layout.value = Unpack(inputs, 0, 2);
    return absl::OkStatus();
  }
  TENON_ASSIGN_OR_RETURN(layout.query, HeadLayout::OfJoined(inputs, 0, heads_));
  if (is_packed(1, 2) && !inputs.has(2)) {
    layout.key = Unpack(inputs, 1, 0);
    layout.value = Unpack(inputs, 1, 1);
  } else if (!inputs.has(1) || !inputs.has(2)) {
    return InvalidArgument("key and value are needed, unless they are packed in the query as ",
                           "[batch,positions,heads,3,size] or in the key as [...,2,size]");
  } else if (inputs[1].rank() == 4 && inputs[2].rank() == 4) {
    layout.key = HeadLayout::Of(inputs, 1);
    layout.value = HeadLayout::Of(inputs, 2);
  } else {
    TENON_ASSIGN_OR_RETURN(layout.key, HeadLayout::OfJoined(inputs, 1, heads_));
    TENON_ASSIGN_OR_RETURN(layout.value, HeadLayout::OfJoined(inputs, 2, heads_));
  }
  return absl::OkStatus();
}

ProjectedAttentionOp::ProjectedAttentionOp(NodeReader& node)
    : PaddedAttentionOp(
          node, {.carries = {Carry{.input = 4, .output = 1, .batch_axis = 1, .length_axis = 3}}},
          3),
      widths_(node.Ints("qkv_hidden_sizes")) {
  RefuseFlag(node, "do_rotary");
  RefuseFlag(node, "past_present_share_buffer");
  const auto is_bad = [](int64_t width) { return width < 0 || width > kMaxTensorBytes; };
  if (widths_ && (widths_->size() != 3 || std::ranges::any_of(*widths_, is_bad))) {
    node.Fail(InvalidModel("qkv_hidden_sizes must be three sizes, not ", *widths_));
  }
}

absl::Status ProjectedAttentionOp::InferTypes(std::span<const ValueType> inputs,
                                              std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectSameFloats(inputs, {0, 1, 2, 4, kBias}));
  std::ranges::fill(outputs, inputs[0]);
  return ExpectTensorOf(inputs, padding_input(), {DataType::kInt32});
}

absl::Status ProjectedAttentionOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const AttentionLayout layout, LayOut(inputs));
  const AttentionSizes& s = layout.sizes;
  outputs[0] = {s.batch, s.queries, s.heads * s.value_size};
  if (outputs.size() == 1) return absl::OkStatus();
  if (s.key_size != s.value_size) {
    return InvalidArgument("a present cannot hold keys of size ", s.key_size,
                           " and values of size ", s.value_size);
  }
  outputs[1] = {2, s.batch, s.heads, s.keys, s.key_size};
  return absl::OkStatus();
}

absl::StatusOr<AttentionLayout> ProjectedAttentionOp::LayOut(Args inputs) const {
  const Dims& input = inputs[0].shape;
  const Dims& weights = inputs[1].shape;
  if (input.size() != 3 || weights.size() != 2 || input[2] != weights[0]) {
    return InvalidArgument("an input of shape ", input, " cannot be projected by weights of shape ",
                           weights);
  }
  const int64_t width = weights[1];
  const Dims widths = widths_.value_or(Dims::Filled(3, width / 3));
  if (widths[0] + widths[1] + widths[2] != width ||
      std::ranges::any_of(widths, [&](int64_t part) { return part % heads_ != 0; })) {
    return InvalidArgument("the weights' ", width, " columns cannot be split as ", widths,
                           " among ", heads_, " heads");
  }
  TENON_RETURN_IF_ERROR(ExpectVector(inputs, 2, "bias", width));
  TENON_RETURN_IF_ERROR(ByteSize(DataType::kFloat32, {input[0], input[1], width}).status());

  const auto part = [&](int index, int64_t offset) {
    const int64_t size = widths[index] / heads_;
    return HeadLayout{.argument = 0,
                      .type = DataType::kFloat32,
                      .offset = offset,
                      .batch = {input[0], input[1] * width},
                      .head = {heads_, size},
                      .position = {input[1], width},
                      .element = {size, 1}};
  };
  AttentionLayout layout = {.query = part(0, 0),
                            .key = part(1, widths[0]),
                            .value = part(2, widths[0] + widths[1]),
                            .joined = true};
  if (inputs.has(4) && (inputs[4].rank() != 5 || inputs[4].shape[0] != 2)) {
    return InvalidArgument("the past is ", inputs[4].shape,
                           " but must be [2,batch,heads,positions,size]");
  }
  std::tie(layout.past_key, layout.past_value) = Unstack(inputs, 4);
  TENON_RETURN_IF_ERROR(layout.Measure());
  TENON_RETURN_IF_ERROR(AddMasks(inputs, layout));
  return layout;
}

void ProjectedAttentionOp::LayOutResults(Args outputs, AttentionLayout& layout) const {
  layout.output = *HeadLayout::OfJoined(outputs, 0, heads_);
  std::tie(layout.present_key, layout.present_value) = Unstack(outputs, 1);
}

}  // namespace tenon
