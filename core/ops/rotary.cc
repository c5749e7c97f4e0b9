#include "core/ops/rotary.h"

#include <algorithm>
#include <optional>
#include <string>

#include "core/ops/misfit.h"
#include "core/ops/registry.h"

namespace tenon {
namespace {

Dims AllButLast(const Dims& dims) { return dims.Slice(0, dims.size() - 1); }

// The strides that lead from each of `heads` to its row of `table`, if that broadcasts to them.
std::optional<Dims> RowStrides(const Tensor& table, const Dims& heads) {
  const Dims rows = AllButLast(table.shape);
  if (rows.size() > heads.size()) return std::nullopt;
  for (int axis = 0; axis < rows.size(); ++axis) {
    if (rows[axis] != 1 && rows[axis] != heads[heads.size() - rows.size() + axis]) {
      return std::nullopt;
    }
  }
  return BroadcastStrides(rows, AllButLast(table.strides), heads.size());
}

HeadNorm ReadHeadNorm(NodeReader& node) {
  const std::string name = node.String("norm", "none");
  if (name == "rms") return HeadNorm::kRms;
  if (name == "layer") return HeadNorm::kLayer;
  if (name != "none") node.Fail(InvalidModel("norm \"", name, "\" is not none, rms or layer"));
  return HeadNorm::kNone;
}

// Inputs: Q, cos, sin, K?, q_scale?, q_bias?, k_scale?, k_bias?. Outputs: Q and K, rotated.
//
// Q and K have the head size last, and the tables broadcast to their other axes.
class FusedRotaryOp : public RotaryOp {
 public:
  explicit FusedRotaryOp(NodeReader& node)
      : RotaryOp({.interleaved = node.Flag("interleaved", false),
                  .full_tables = node.Flag("full_tables", false),
                  .norm = ReadHeadNorm(node),
                  .epsilon = node.Float("epsilon", 1e-5F)}) {
    if (node.output_count() > 1 && !node.has_input(kInputs[1].input)) {
      node.Fail(InvalidModel("has a second output but no K"));
    }
    for (const auto& [input, scale, bias] : kInputs) {
      const bool normalized = form().norm != HeadNorm::kNone && node.has_input(input);
      if (normalized && !node.has_input(scale)) {
        node.Fail(InvalidModel("input ", scale, ", the scale of a norm, is missing"));
      } else if (!normalized && (node.has_input(scale) || node.has_input(bias))) {
        node.Fail(InvalidModel("has a scale or a bias for input ", input, " but no norm of it"));
      }
    }
  }

  absl::StatusOr<RotaryHeads> Heads(Args inputs, int output) const override {
    const auto [input, scale, bias] = kInputs[output];
    const Tensor& x = inputs[input];
    const Tensor& cos = inputs[form().cos_input];
    const Tensor& sin = inputs[form().sin_input];
    const auto misfit = [&] {
      return Misfit("tables of shapes ", cos.shape, " and ", sin.shape, " do not suit ", x.shape);
    };
    if (x.rank() == 0 || cos.rank() == 0 || sin.rank() == 0) return misfit();

    const int64_t head_size = x.shape.back();
    const int64_t rotated = cos.shape.back() * (form().full_tables ? 1 : 2);
    const Dims shape = AllButLast(x.shape);
    const std::optional<Dims> cos_strides = RowStrides(cos, shape);
    const std::optional<Dims> sin_strides = RowStrides(sin, shape);
    if (!cos_strides || !sin_strides || sin.shape.back() != cos.shape.back() ||
        rotated > head_size || rotated % 2 != 0) {
      return misfit();
    }
    if (head_size != inputs[0].shape.back()) {
      return Misfit("head sizes differ: ", inputs[0].shape, " and ", x.shape);
    }
    for (const int i : {scale, bias}) {
      if (inputs.has(i) && inputs[i].shape != Dims{head_size}) {
        return Misfit("input ", i, " is ", inputs[i].shape, " but the head size is ", head_size);
      }
    }
    return RotaryHeads{.input = input,
                       .scale_input = scale,
                       .bias_input = bias,
                       .head_size = head_size,
                       .element_stride = x.strides.back(),
                       .pairs = rotated / 2,
                       .shape = shape,
                       .input_strides = AllButLast(x.strides),
                       .cos_strides = *cos_strides,
                       .sin_strides = *sin_strides,
                       .position_strides = Dims::Filled(shape.size(), 0)};
  }

 private:
  struct Inputs {
    int input;
    int scale;
    int bias;
  };
  static constexpr Inputs kInputs[] = {{0, 4, 5}, {3, 6, 7}};  // Of each output.
};

// The input is [batch, tokens, heads * head size] or [batch, heads, tokens, head size].
//
// ONNX's operator takes the positions last, and without them has a row of the tables for each
// token. The contributed one takes them second, and may be given only the first token's.
class RotaryEmbeddingOp : public RotaryOp {
 public:
  RotaryEmbeddingOp(NodeReader& node, bool contributed)
      : RotaryOp({.cos_input = contributed ? 2 : 1,
                  .sin_input = contributed ? 3 : 2,
                  .positions_input = contributed ? 1 : 3,
                  .interleaved = node.Flag("interleaved", false)}),
        contributed_(contributed),
        head_count_(node.Int("num_heads", 0)),
        rotated_(node.Int("rotary_embedding_dim", 0)) {
    if (head_count_ < 0 || rotated_ < 0) {
      node.Fail(InvalidModel("num_heads and rotary_embedding_dim must not be negative"));
    }
  }

  absl::StatusOr<RotaryHeads> Heads(Args inputs, int /*output*/) const override {
    const Tensor& x = inputs[0];
    const Tensor& cos = inputs[form().cos_input];
    const Tensor& sin = inputs[form().sin_input];
    const int table_rank = inputs.has(form().positions_input) ? 2 : 3;
    if (cos.rank() != table_rank || sin.shape != cos.shape) {
      return InvalidArgument("the tables must have one shape of ", table_rank, " axes, but are ",
                             cos.shape, " and ", sin.shape);
    }
    TENON_ASSIGN_OR_RETURN(RotaryHeads heads, SplitHeads(x, cos.shape.back()));
    const int64_t rotated = rotated_ > 0 ? rotated_ : heads.head_size;
    if (rotated > heads.head_size || rotated != 2 * heads.pairs) {
      return InvalidArgument("cannot rotate ", rotated, " elements of a head of ", heads.head_size,
                             " with tables of ", heads.pairs, " columns");
    }
    TENON_RETURN_IF_ERROR(FindRows(inputs, heads));
    return heads;
  }

 private:
  absl::StatusOr<RotaryHeads> SplitHeads(const Tensor& x, int64_t pairs) const {
    if (x.rank() != 3 && x.rank() != 4) {
      return InvalidArgument("the input must have 3 or 4 axes, but is ", x.shape);
    }
    RotaryHeads heads = {.head_size = x.shape.back(),
                         .element_stride = x.strides.back(),
                         .pairs = pairs,
                         .shape = AllButLast(x.shape),
                         .input_strides = AllButLast(x.strides)};
    if (x.rank() == 4) return heads;

    const int64_t hidden = x.shape.back();
    if (head_count_ == 0 && (!contributed_ || rotated_ > 0 || pairs == 0)) {
      return InvalidArgument("an input of 3 axes needs the attribute num_heads");
    }
    const int64_t count = head_count_ > 0 ? head_count_ : hidden / (2 * pairs);
    heads.head_size = head_count_ > 0 ? hidden / head_count_ : 2 * pairs;
    if (count * heads.head_size != hidden) {
      return InvalidArgument("the input ", x.shape, " does not divide into ", count, " heads of ",
                             heads.head_size);
    }
    heads.shape.push_back(count);
    heads.input_strides.push_back(heads.head_size * heads.element_stride);
    return heads;
  }

  absl::Status FindRows(Args inputs, RotaryHeads& heads) const {
    const Tensor& cos = inputs[form().cos_input];
    const Tensor& sin = inputs[form().sin_input];
    const bool heads_last = inputs[0].rank() == 3;
    const int64_t batch = heads.shape[0];
    const int64_t tokens = heads.shape[heads_last ? 1 : 2];
    const auto strides = [&](int64_t by_sequence, int64_t by_token) {
      return heads_last ? Dims{by_sequence, by_token, 0} : Dims{by_sequence, 0, by_token};
    };
    // For a tensor whose first axes are [batch or 1, tokens].
    const auto strides_of = [&](const Tensor& tensor) {
      return strides(tensor.shape[0] == 1 ? 0 : tensor.strides[0], tensor.strides[1]);
    };
    const auto suits = [&](const Dims& shape) {
      return (shape[0] == batch || shape[0] == 1) && shape[1] == tokens;
    };
    heads.cos_strides = heads.sin_strides = heads.position_strides = strides(0, 0);

    if (!inputs.has(form().positions_input)) {
      if (!suits(cos.shape)) {
        return InvalidArgument("tables of shape ", cos.shape, " do not suit ", inputs[0].shape);
      }
      heads.cos_strides = strides_of(cos);
      heads.sin_strides = strides_of(sin);
      return absl::OkStatus();
    }
    const Tensor& positions = inputs[form().positions_input];
    if (contributed_ && positions.rank() < 2 && positions.size() == 1) {
      heads.cos_strides = strides(0, cos.strides[0]);
      heads.sin_strides = strides(0, sin.strides[0]);
      heads.rows_per_position = tokens;
    } else if (positions.rank() == 2 && suits(positions.shape)) {
      heads.position_strides = strides_of(positions);
    } else {
      return InvalidArgument("position_ids is ", positions.shape, " but must be ",
                             Dims{batch, tokens}, " to suit ", inputs[0].shape);
    }
    return absl::OkStatus();
  }

  bool contributed_;
  int64_t head_count_;  // Zero if not given, as is the next.
  int64_t rotated_;
};

}  // namespace

absl::Status RotaryOp::InferTypes(std::span<const ValueType> inputs,
                                  std::span<ValueType> outputs) const {
  using enum DataType;
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {kFloat32, kFloat16, kBFloat16}));
  for (int i = 1; i < std::ssize(inputs); ++i) {
    TENON_RETURN_IF_ERROR(
        ExpectTensorOf(inputs, i, {i == form_.positions_input ? kInt64 : inputs[0].element}));
  }
  std::ranges::fill(outputs, inputs[0]);
  return absl::OkStatus();
}

absl::Status RotaryOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  for (int i = 0; i < std::ssize(outputs); ++i) {
    TENON_ASSIGN_OR_RETURN(const RotaryHeads heads, Heads(inputs, i));
    outputs[i] = inputs[heads.input].shape;
  }
  return absl::OkStatus();
}

std::span<const OpRow> RotaryOps() {
  static constexpr OpRow kRows[] = {
      {"RotaryEmbedding", {3, 4}, {1, 1}, New<RotaryEmbeddingOp, false>},
      {"com.microsoft.RotaryEmbedding", {4, 4}, {1, 1}, New<RotaryEmbeddingOp, true>},
      {"tenon.Rotary", {3, 8}, {1, 2}, New<FusedRotaryOp>},
  };
  return kRows;
}

}  // namespace tenon
