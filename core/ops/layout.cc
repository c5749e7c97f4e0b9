#include "core/ops/layout.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>

#include "core/ops/registry.h"
#include "core/ops/relabel.h"

namespace tenon {
namespace {

Dims Iota(int64_t size) {
  Dims axes = Dims::Filled(size, 0);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims Permute(const Dims& dims, const Dims& permutation) {
  Dims result;
  for (const int64_t axis : permutation) result.push_back(dims[axis]);
  return result;
}

// Puts the axes in another order.
class PermutingOp : public StridedReadOp {
 public:
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const final {
    TENON_ASSIGN_OR_RETURN(const Dims order, OrderFor(inputs[0].shape));
    outputs[0] = Permute(inputs[0].shape, order);
    return absl::OkStatus();
  }

  StridedView View(Args inputs, const Dims& /*shape*/) const final {
    return {Permute(inputs[0].strides, *OrderFor(inputs[0].shape))};
  }

  ByBlock InputsAlong(int axis, Args inputs, const Dims& /*output*/) const final {
    return ByBlockIf(OrderFor(inputs[0].shape)->Slice(0, axis + 1) == Iota(axis + 1), {0});
  }

 protected:
  PermutingOp() : StridedReadOp({.aliasing = Aliasing::kView}) {}

 private:
  virtual absl::StatusOr<Dims> OrderFor(const Dims& shape) const = 0;
};

class TransposeOp final : public PermutingOp {
 public:
  explicit TransposeOp(NodeReader& node) : permutation_(node.Ints("perm")) {
    if (permutation_ && !std::ranges::is_permutation(*permutation_, Iota(permutation_->size()))) {
      node.Fail(InvalidModel("perm ", *permutation_, " is not a permutation"));
    }
  }

 private:
  absl::StatusOr<Dims> OrderFor(const Dims& shape) const override {
    if (!permutation_) {
      Dims order = Iota(shape.size());
      std::ranges::reverse(order);
      return order;
    }
    if (permutation_->size() == shape.size()) return *permutation_;
    return InvalidArgument("the input must be of rank ", permutation_->size(), ", not of shape ",
                           shape);
  }

  std::optional<Dims> permutation_;
};

// Puts axis 0 at the place `to`.
class MoveFirstAxisOp final : public PermutingOp {
 public:
  explicit MoveFirstAxisOp(NodeReader& node) : to_(node.Require<int64_t>("to")) {}

 private:
  absl::StatusOr<Dims> OrderFor(const Dims& shape) const override {
    TENON_ASSIGN_OR_RETURN(const int to, NormalizeAxis(to_, shape.size()));
    Dims order = Iota(shape.size());
    std::rotate(order.begin(), order.begin() + 1, order.begin() + to + 1);
    return order;
  }

  int64_t to_;
};

class SliceOp final : public StridedReadOp {
 public:
  explicit SliceOp(NodeReader& node)
      : StridedReadOp({.value_inputs = {1, 2, 3, 4}, .aliasing = Aliasing::kView}),
        starts_(node, "starts", 1, IntListArgument::kRequired),
        ends_(node, "ends", 2, IntListArgument::kRequired),
        axes_(node, "axes", 3, IntListArgument::kOptional) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    outputs[0] = inputs[0].shape;
    return ForEachAxis(inputs, [&](int axis, Span span) { outputs[0][axis] = span.count; });
  }

  StridedView View(Args inputs, const Dims& shape) const override {
    StridedView view = {inputs[0].strides};
    if (shape.Product() == 0) return view;
    ForEachAxis(inputs, [&](int axis, Span span) {
      view.offset += span.first * view.strides[axis];
      if (span.count > 1) view.strides[axis] *= span.step;  // A step never taken may be huge.
    }).IgnoreError();
    return view;
  }

  ByBlock InputsAlong(int axis, Args inputs, const Dims& /*output*/) const override {
    bool untouched = true;
    ForEachAxis(inputs, [&](int sliced, Span span) {
      // In a slice the axis has another size, which would move a start that counts from the end.
      untouched &= sliced > axis ||
                   (span.step == 1 && span.count == inputs[0].shape[sliced] && !span.from_end);
    }).IgnoreError();
    return ByBlockIf(untouched, {0});
  }

 private:
  struct Span {
    int64_t first;
    int64_t count;
    int64_t step;
    bool from_end = false;
  };

  static Span Resolve(int64_t start, int64_t end, int64_t step, int64_t dim) {
    if (dim == 0) return {0, 0, step};
    const bool forward = step > 0;
    const bool from_end = start < 0;
    const int64_t last = forward ? dim : dim - 1;
    start = std::clamp<int64_t>(from_end ? start + dim : start, 0, last);
    end = std::clamp<int64_t>(end < 0 ? end + dim : end, forward ? 0 : -1, last);
    if (forward ? end <= start : end >= start) return {0, 0, step};
    return {start, (end - start - (forward ? 1 : -1)) / step + 1, step, from_end};
  }

  // Calls `body(axis, span)` for each axis that is sliced.
  template <typename Body>
  absl::Status ForEachAxis(Args inputs, Body body) const {
    const IntList starts = *starts_.Get(inputs);
    const IntList ends = *ends_.Get(inputs);
    const std::optional<IntList> listed = axes_.Get(inputs);
    const int64_t count = starts.size();
    if (ends.size() != count || (listed && listed->size() != count) ||
        (inputs.has(4) && inputs[4].size() != count)) {
      return InvalidArgument("starts, ends, axes and steps differ in length");
    }
    if (count > inputs[0].rank()) {
      return InvalidArgument("cannot slice ", count, " axes of shape ", inputs[0].shape);
    }
    TENON_ASSIGN_OR_RETURN(const Dims axes,
                           listed ? NormalizeAxes(*listed, inputs[0].rank()) : Iota(count));
    for (int i = 0; i < count; ++i) {
      const int64_t step = inputs.has(4) ? IntList(inputs[4])[i] : 1;
      if (step == 0) return InvalidArgument("the step on axis ", axes[i], " is 0");
      body(axes[i], Resolve(starts[i], ends[i], step, inputs[0].shape[axes[i]]));
    }
    return absl::OkStatus();
  }

  IntListArgument starts_;
  IntListArgument ends_;
  IntListArgument axes_;
};

class ExpandOp final : public StridedReadOp {
 public:
  explicit ExpandOp(NodeReader& /*node*/)
      : StridedReadOp({.value_inputs = {1},
                       .aliasing = Aliasing::kView,
                       .grows = true,
                       .elementwise = true}) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    TENON_ASSIGN_OR_RETURN(const Dims wanted, ReadDims(inputs[1]));
    TENON_ASSIGN_OR_RETURN(outputs[0], BroadcastShapes(inputs[0].shape, wanted));
    return absl::OkStatus();
  }

  StridedView View(Args inputs, const Dims& shape) const override {
    return {BroadcastStrides(inputs[0].shape, inputs[0].strides, shape.size())};
  }
};

class TileOp final : public StridedReadOp {
 public:
  explicit TileOp(NodeReader& /*node*/) : StridedReadOp({.value_inputs = {1}, .grows = true}) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    const Dims& shape = inputs[0].shape;
    TENON_ASSIGN_OR_RETURN(const Dims repeats, ReadDims(inputs[1]));
    if (repeats.size() != shape.size() ||
        std::ranges::any_of(repeats, [](int64_t repeat) { return repeat < 0; })) {
      return InvalidArgument("repeats ", repeats, " do not suit shape ", shape);
    }
    outputs[0] = shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      TENON_ASSIGN_OR_RETURN(outputs[0][axis], CheckedMultiply(shape[axis], repeats[axis]));
    }
    if (Read(inputs, outputs[0]).shape.overflowed()) {
      return NotImplemented("at most ", kMaxRank, " of the dimensions ", shape, " and repeats ",
                            repeats, " may be above 1");
    }
    return absl::OkStatus();
  }

  // Each axis is preceded by one of stride 0 that counts its repeats.
  StridedRead Read(Args inputs, const Dims& /*shape*/) const override {
    StridedRead read;
    const auto add_axis = [&](int64_t dim, int64_t stride) {
      if (dim == 1) return;
      read.shape.push_back(dim);
      read.view.strides.push_back(stride);
    };
    for (int axis = 0; axis < inputs[0].rank(); ++axis) {
      add_axis(IntList(inputs[1])[axis], 0);
      add_axis(inputs[0].shape[axis], inputs[0].strides[axis]);
    }
    return read;
  }
};

// Trades channels for square blocks of pixels in an [N,C,H,W] tensor.
class BlockOp : public StridedReadOp {
 protected:
  explicit BlockOp(NodeReader& node) : block_(node.Require<int64_t>("blocksize")) {
    constexpr int64_t kMaxBlock = 1 << 14;  // Any dimension times this fits in int64.
    if (block_ < 1 || block_ > kMaxBlock) {
      node.Fail(InvalidModel("blocksize ", block_, " is outside [1, ", kMaxBlock, "]"));
    }
    const std::string mode = node.String("mode", "DCR");
    channel_major_ = mode == "CRD";
    if (!channel_major_ && mode != "DCR") node.Fail(InvalidModel("unknown mode \"", mode, "\""));
  }

  absl::Status Unsuitable(const Dims& shape) const {
    return InvalidArgument("shape ", shape, " is not [N,C,H,W] in whole blocks of size ", block_);
  }

  int64_t block_;
  bool channel_major_;  // Whether depth runs by channel, row, column rather than ending in channel.
};

class DepthToSpaceOp final : public BlockOp {
 public:
  explicit DepthToSpaceOp(NodeReader& node) : BlockOp(node) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    const Dims& in = inputs[0].shape;
    if (in.size() != 4 || in[1] % (block_ * block_) != 0) return Unsuitable(in);
    outputs[0] = {in[0], in[1] / (block_ * block_), in[2] * block_, in[3] * block_};
    return absl::OkStatus();
  }

  StridedRead Read(Args inputs, const Dims& shape) const override {
    const Dims& in = inputs[0].shape;
    const Dims& s = inputs[0].strides;
    const int64_t channel = channel_major_ ? block_ * block_ * s[1] : s[1];
    const int64_t column = channel_major_ ? s[1] : shape[1] * s[1];
    return {{in[0], shape[1], in[2], block_, in[3], block_},
            {{s[0], channel, s[2], block_ * column, s[3], column}}};
  }
};

class SpaceToDepthOp final : public BlockOp {
 public:
  explicit SpaceToDepthOp(NodeReader& node) : BlockOp(node) {}

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    const Dims& in = inputs[0].shape;
    if (in.size() != 4 || in[2] % block_ != 0 || in[3] % block_ != 0) return Unsuitable(in);
    TENON_ASSIGN_OR_RETURN(const int64_t depth, CheckedMultiply(in[1], block_ * block_));
    outputs[0] = {in[0], depth, in[2] / block_, in[3] / block_};
    return absl::OkStatus();
  }

  StridedRead Read(Args inputs, const Dims& shape) const override {
    const Dims& s = inputs[0].strides;
    const Dims order = channel_major_ ? Iota(6) : Dims{0, 2, 3, 1, 4, 5};
    return {Permute({shape[0], inputs[0].shape[1], block_, block_, shape[2], shape[3]}, order),
            {Permute({s[0], s[1], s[2], s[3], block_ * s[2], block_ * s[3]}, order)}};
  }
};

constexpr OpRow kOps[] = {
    {"Concat", {1, kVariadic}, {1, 1}, New<ConcatOp>},
    {"DepthToSpace", {1, 1}, {1, 1}, New<DepthToSpaceOp>},
    {"Expand", {2, 2}, {1, 1}, New<ExpandOp>},
    {"Pad", {1, 4}, {1, 1}, New<PadOp>},
    {"Slice", {1, 5}, {1, 1}, New<SliceOp>},
    {"SpaceToDepth", {1, 1}, {1, 1}, New<SpaceToDepthOp>},
    {"Split", {1, 2}, {1, kVariadic}, New<SplitOp>},
    {"Tile", {2, 2}, {1, 1}, New<TileOp>},
    {"Transpose", {1, 1}, {1, 1}, New<TransposeOp>},
    {"Trilu", {1, 2}, {1, 1}, New<TriluOp>},
    {"tenon.MoveFirstAxis", {1, 1}, {1, 1}, New<MoveFirstAxisOp>},
    {"tenon.Relabel", {1, 1}, {1, 1}, New<RelabelOp>},
};

}  // namespace

absl::StatusOr<Dims> ConcatShape(Args parts, int64_t axis) {
  TENON_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, parts[0].rank()));
  Dims shape = parts[0].shape;
  for (int i = 1; i < parts.size(); ++i) {
    const Dims& part = parts[i].shape;
    bool fits = part.size() == shape.size();
    for (int a = 0; fits && a < shape.size(); ++a) fits = a == axis || part[a] == shape[a];
    if (!fits) {
      return InvalidArgument("cannot join ", parts[0].shape, " and ", part, " along axis ", axis);
    }
    TENON_ASSIGN_OR_RETURN(shape[axis], CheckedAdd(shape[axis], part[axis]));
  }
  return shape;
}

absl::Status ConcatOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(outputs[0], ConcatShape(inputs, axis_));
  return absl::OkStatus();
}

absl::Status CheckSplitSizes(const IntList& sizes, int64_t dim) {
  int64_t total = 0;
  for (int64_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] < 0) return InvalidArgument("part ", i, " has the negative size ", sizes[i]);
    TENON_ASSIGN_OR_RETURN(total, CheckedAdd(total, sizes[i]));
  }
  if (total == dim) return absl::OkStatus();
  return InvalidArgument("the parts add up to ", total, " but the axis has size ", dim);
}

SplitOp::SplitOp(NodeReader& node)
    : Op({.value_inputs = {1}}),
      axis_(node.Int("axis", 0)),
      sizes_(node, "split", 1, IntListArgument::kOptional),
      uneven_(node.opset() >= 18) {
  const int64_t stated = node.Int("num_outputs", node.output_count());
  if (stated != node.output_count()) {
    node.Fail(InvalidModel("num_outputs is ", stated, " but the node has ", node.output_count()));
  }
}

absl::Status SplitOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, inputs[0].rank()));
  const int64_t dim = inputs[0].shape[axis];
  const int64_t parts = std::ssize(outputs);
  std::ranges::fill(outputs, inputs[0].shape);
  if (const std::optional<IntList> sizes = sizes_.Get(inputs); sizes && sizes->size() > 0) {
    if (sizes->size() != parts) {
      return InvalidArgument("split lists ", sizes->size(), " sizes for ", parts, " outputs");
    }
    for (int i = 0; i < parts; ++i) outputs[i][axis] = (*sizes)[i];
    return CheckSplitSizes(*sizes, dim);
  }
  const int64_t each = DivideRoundingUp(dim, parts);
  const int64_t last = dim - each * (parts - 1);
  if (last < 0 || (last != each && !uneven_)) {
    return InvalidArgument("cannot split an axis of size ", dim, " into ", parts, " equal parts");
  }
  for (Dims& shape : outputs) shape[axis] = each;
  outputs.back()[axis] = last;
  return absl::OkStatus();
}

PadOp::PadOp(NodeReader& node)
    : Op({.value_inputs = {1, 3}, .grows = true}),
      pads_(node, "pads", 1, IntListArgument::kRequired),
      value_(node.Float("value", 0)) {
  const std::string mode = node.String("mode", "constant");
  if (mode == "edge") {
    mode_ = PadMode::kEdge;
  } else if (mode == "reflect") {
    mode_ = PadMode::kReflect;
  } else if (mode == "wrap") {
    mode_ = PadMode::kWrap;
  } else if (mode != "constant") {
    node.Fail(InvalidModel("unknown mode \"", mode, "\""));
  }
}

absl::Status PadOp::InferTypes(std::span<const ValueType> inputs,
                               std::span<ValueType> outputs) const {
  // The versions with a `value` attribute take only floats, so it is never cast to an integer.
  TENON_RETURN_IF_ERROR(
      ExpectTypeClass(inputs, 0, value_ == 0 ? TypeClass::kAny : TypeClass::kFloat));
  TENON_RETURN_IF_ERROR(ExpectIntegers(inputs, 1));
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 2, {inputs[0].element}));
  outputs[0] = inputs[0];
  return ExpectIntegers(inputs, 3);
}

absl::Status PadOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 2, "constant_value"));
  TENON_ASSIGN_OR_RETURN(const PadGeometry geometry, Geometry(inputs));
  outputs[0] = geometry.shape;
  return absl::OkStatus();
}

absl::StatusOr<PadGeometry> PadOp::Geometry(Args inputs) const {
  const Dims& shape = inputs[0].shape;
  const int rank = shape.size();
  TENON_ASSIGN_OR_RETURN(const Dims axes,
                         inputs.has(3) ? NormalizeAxes(IntList(inputs[3]), rank) : Iota(rank));
  const IntList pads = *pads_.Get(inputs);
  if (pads.size() != 2 * axes.size()) {
    return InvalidArgument(axes.size(), " axes need ", 2 * axes.size(), " pads, not ", pads.size());
  }
  PadGeometry geometry = {shape, Dims::Filled(rank, 0), shape, Dims::Filled(rank, 0)};
  bool lacks_source = false;
  for (int i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const int64_t before = pads[i];
    const int64_t after = pads[axes.size() + i];
    if (std::min(before, after) < -kMaxTensorBytes || std::max(before, after) > kMaxTensorBytes ||
        shape[axis] + before + after < 0) {
      return InvalidArgument("cannot pad axis ", axis, " of ", shape, " by ", before, " and ",
                             after);
    }
    geometry.shape[axis] += before + after;
    geometry.first[axis] = std::clamp<int64_t>(-before, 0, shape[axis]);
    geometry.kept[axis] =
        std::max<int64_t>(shape[axis] - geometry.first[axis] + std::min<int64_t>(after, 0), 0);
    geometry.before[axis] = std::clamp<int64_t>(before, 0, geometry.shape[axis]);
    lacks_source |= geometry.kept[axis] == 0 && geometry.shape[axis] > 0;
  }
  if (lacks_source && mode_ != PadMode::kConstant) {
    return InvalidArgument("only mode \"constant\" can pad an empty axis of ", geometry.kept);
  }
  return geometry;
}

absl::Status TriluOp::InferTypes(std::span<const ValueType> inputs,
                                 std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 1, {DataType::kInt64}));
  return InferSteeredTypes(inputs, outputs);
}

absl::Status TriluOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  if (inputs[0].rank() < 2) return InvalidArgument("shape ", inputs[0].shape, " holds no matrix");
  outputs[0] = inputs[0].shape;
  return ExpectScalar(inputs, 1, "k");
}

std::span<const OpRow> LayoutOps() { return kOps; }

}  // namespace tenon
