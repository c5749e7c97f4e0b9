#include "core/ops/attention_layout.h"

#include <string_view>

namespace tenon {
namespace {

absl::Status ExpectShape(std::string_view name, const HeadLayout& operand, const Dims& expected) {
  if (operand.shape() == expected) return absl::OkStatus();
  return InvalidArgument("as [batch,heads,positions,size], the ", name, " is ", operand.shape(),
                         " but must be ", expected);
}

}  // namespace

Dims HeadAxes::Shape(int64_t batches, int64_t heads, int64_t positions, int64_t elements) const {
  Dims shape = {0, 0, 0, elements};
  shape[batch] = batches;
  shape[head] = heads;
  shape[position] = positions;
  return shape;
}

HeadLayout HeadLayout::Of(Args arguments, int index, HeadAxes axes, int first) {
  if (!arguments.has(index)) return {};
  const Tensor& tensor = arguments[index];
  const auto axis = [&](int i) { return Axis{tensor.shape[first + i], tensor.strides[first + i]}; };
  return {index, tensor.type, 0, axis(axes.batch), axis(axes.head), axis(axes.position), axis(3)};
}

absl::StatusOr<HeadLayout> HeadLayout::OfJoined(Args arguments, int index, int64_t heads) {
  const Tensor& tensor = arguments[index];
  if (tensor.rank() != 3 || tensor.shape[2] % heads != 0) {
    return InvalidArgument("input ", index, " is ", tensor.shape,
                           " but must be [batch,positions,size] with a size that ", heads,
                           " heads divide");
  }
  const int64_t size = tensor.shape[2] / heads;
  return HeadLayout{.argument = index,
                    .type = tensor.type,
                    .batch = {tensor.shape[0], tensor.strides[0]},
                    .head = {heads, size * tensor.strides[2]},
                    .position = {tensor.shape[1], tensor.strides[1]},
                    .element = {size, tensor.strides[2]}};
}

absl::StatusOr<HeadLayout> HeadLayout::OfMask(Args arguments, int index) {
  if (!arguments.has(index)) return HeadLayout();
  const Tensor& mask = arguments[index];
  if (mask.rank() > 4) return InvalidArgument("a mask of shape ", mask.shape, " has too many axes");
  const auto from_end = [&](int count) {
    const int i = mask.rank() - count;
    return i < 0 || mask.shape[i] == 1 ? Axis{1, 0} : Axis{mask.shape[i], mask.strides[i]};
  };
  return HeadLayout{index, mask.type, 0, from_end(4), from_end(3), from_end(2), from_end(1)};
}

HeadLayout HeadLayout::SomeHeads(int64_t first, int64_t count) const {
  HeadLayout part = *this;
  part.offset += first * head.stride;
  part.head.size = count;
  return part;
}

HeadLayout HeadLayout::Dense(int64_t positions) const {
  HeadLayout dense = *this;
  dense.offset = 0;
  dense.element.stride = 1;
  dense.position = {positions, element.size};
  dense.head.stride = positions * element.size;
  dense.batch.stride = head.size * dense.head.stride;
  return dense;
}

absl::Status AttentionLayout::Measure() {
  sizes = {.batch = query.batch.size,
           .heads = query.head.size,
           .kv_heads = key.head.size,
           .queries = query.position.size,
           .past_keys = past_key.position.size,
           .new_keys = key.position.size,
           .keys = past_key.position.size + key.position.size,
           .key_size = query.element.size,
           .value_size = value.element.size};
  const AttentionSizes& s = sizes;
  if (s.kv_heads == 0 || s.heads % s.kv_heads != 0) {
    return InvalidArgument(s.heads, " query heads cannot share ", s.kv_heads, " key heads evenly");
  }
  TENON_RETURN_IF_ERROR(ExpectShape("key", key, {s.batch, s.kv_heads, s.new_keys, s.key_size}));
  TENON_RETURN_IF_ERROR(
      ExpectShape("value", value, {s.batch, s.kv_heads, s.new_keys, s.value_size}));
  if (!past_key.exists()) return absl::OkStatus();
  const int64_t rows = beams >= 0 ? past_key.batch.size : s.batch;
  TENON_RETURN_IF_ERROR(
      ExpectShape("past key", past_key, {rows, s.kv_heads, s.past_keys, s.key_size}));
  return ExpectShape("past value", past_value, {rows, s.kv_heads, s.past_keys, s.value_size});
}

absl::Status AttentionLayout::CheckMasks(int64_t keys) const {
  const auto fits = [](HeadLayout::Axis axis, int64_t size) {
    return axis.size == 1 || axis.size == size;
  };
  for (const HeadLayout* mask : {&bias, &keep}) {
    if (!mask->exists() || (fits(mask->batch, sizes.batch) && fits(mask->head, sizes.heads) &&
                            fits(mask->position, sizes.queries) && fits(mask->element, keys))) {
      continue;
    }
    return InvalidArgument("a mask of shape ", mask->shape(), " cannot be broadcast to the scores ",
                           Dims{sizes.batch, sizes.heads, sizes.queries, keys});
  }
  return absl::OkStatus();
}

}  // namespace tenon
