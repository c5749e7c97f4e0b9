#include "core/ops/indexing.h"

#include <string>

#include "core/ops/registry.h"

namespace tenon {
namespace {

// Gives a gather the shape of what the indices select, and holds a scatter's updates to it.
absl::Status Select(Args inputs, const Dims& selection, Dims& output) {
  const bool scatters = inputs.has(2);
  if (scatters && inputs[2].shape != selection) {
    return InvalidArgument("the updates have shape ", inputs[2].shape, " but the indices select ",
                           selection);
  }
  output = scatters ? inputs[0].shape : selection;
  return absl::OkStatus();
}

absl::Status UnsuitableIndices(Args inputs) {
  return InvalidArgument("indices of shape ", inputs[1].shape, " do not suit data of shape ",
                         inputs[0].shape);
}

class NonZeroOp final : public Op {
 public:
  explicit NonZeroOp(NodeReader& /*node*/) : Op({.value_inputs = {0}}) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    outputs[0] = {DataType::kInt64};
    return ExpectTypeClass(inputs, 0, TypeClass::kNumberOrBool);
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    int64_t count = 0;
    TENON_RETURN_IF_ERROR(ForEachNonZero(inputs[0], [&](int64_t /*position*/) { ++count; }));
    outputs[0] = {inputs[0].rank(), count};
    return absl::OkStatus();
  }
};

constexpr OpRow kOps[] = {
    {"Compress", {2, 2}, {1, 1}, New<CompressOp>},
    {"Gather", {2, 2}, {1, 1}, New<GatherOp>},
    {"GatherElements", {2, 2}, {1, 1}, New<ElementsOp>},
    {"GatherND", {2, 2}, {1, 1}, New<NdOp>},
    {"NonZero", {1, 1}, {1, 1}, New<NonZeroOp>},
    {"Scatter", {3, 3}, {1, 1}, New<ElementsOp>},
    {"ScatterElements", {3, 3}, {1, 1}, New<ElementsOp>},
    {"ScatterND", {3, 3}, {1, 1}, New<NdOp>},
    {"TopK", {1, 2}, {2, 2}, New<TopKOp>},
};

}  // namespace

absl::Status IndexOutOfRange(int64_t index, int64_t size) {
  if (size == 0) return InvalidArgument("index ", index, " is out of range: the axis is empty");
  return InvalidArgument("index ", index, " is out of range [", -size, ", ", size - 1, "]");
}

IndexedOp::IndexedOp(NodeReader& node)
    : Op({.in_place_inputs = node.has_input(2) ? InputSet{0} : InputSet()}) {
  const std::string reduction = node.String("reduction", "none");
  if (reduction == "add") {
    reduction_ = ScatterReduction::kAdd;
  } else if (reduction == "mul") {
    reduction_ = ScatterReduction::kMul;
  } else if (reduction == "max") {
    reduction_ = ScatterReduction::kMax;
  } else if (reduction == "min") {
    reduction_ = ScatterReduction::kMin;
  } else if (reduction != "none") {
    node.Fail(InvalidModel("unknown reduction \"", reduction, "\""));
  }
}

absl::Status IndexedOp::InferTypes(std::span<const ValueType> inputs,
                                   std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(InferSteeredTypes(inputs.first(2), outputs));
  return ExpectTensorOf(inputs, 2, {inputs[0].element});
}

absl::Status GatherOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& data = inputs[0].shape;
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, data.size()));
  outputs[0] = data.Slice(0, axis);
  outputs[0].append(inputs[1].shape);
  outputs[0].append(data.Slice(axis + 1, data.size()));
  return absl::OkStatus();
}

absl::Status ElementsOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& data = inputs[0].shape;
  const Dims& indices = inputs[1].shape;
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, data.size()));
  bool fits = indices.size() == data.size();
  for (int a = 0; fits && a < data.size(); ++a) fits = a == axis || indices[a] <= data[a];
  return fits ? Select(inputs, indices, outputs[0]) : UnsuitableIndices(inputs);
}

absl::Status NdOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  const Dims& data = inputs[0].shape;
  const Dims& indices = inputs[1].shape;
  if (batch_rank_ < 0 || batch_rank_ >= indices.size() ||
      batch_rank_ + indices.back() > data.size() ||
      indices.Slice(0, batch_rank_) != data.Slice(0, batch_rank_)) {
    return At(absl::StrCat("with ", batch_rank_, " batch axes"), UnsuitableIndices(inputs));
  }
  Dims selection = indices.Slice(0, indices.size() - 1);
  selection.append(data.Slice(batch_rank_ + indices.back(), data.size()));
  return Select(inputs, selection, outputs[0]);
}

NdGeometry NdOp::Geometry(Args inputs) const {
  const Dims& data = inputs[0].shape;
  const Dims& indices = inputs[1].shape;
  const int slice_axis = batch_rank_ + indices.back();
  return {.batches = data.Product(0, batch_rank_),
          .tuples = indices.Product(batch_rank_, indices.size() - 1),
          .dims = data.Slice(batch_rank_, slice_axis),
          .slice = data.Product(slice_axis, data.size())};
}

TopKOp::TopKOp(NodeReader& node)
    : Op({.value_inputs = {1}}),
      axis_(node.Int("axis", -1)),
      largest_(node.Flag("largest", true)),
      k_(node.has_input(1) ? 0 : node.Require<int64_t>("k")) {}

absl::Status TopKOp::InferTypes(std::span<const ValueType> inputs,
                                std::span<ValueType> outputs) const {
  outputs[1] = {DataType::kInt64};
  return InferSteeredTypes(inputs, outputs.first(1));
}

absl::Status TopKOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  Dims shape = inputs[0].shape;
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, shape.size()));
  TENON_RETURN_IF_ERROR(ExpectScalar(inputs, 1, "k"));
  const int64_t k = inputs.has(1) ? IntList(inputs[1])[0] : k_;
  if (k < 0 || k > shape[axis]) {
    return InvalidArgument("k is ", k, " but axis ", axis, " has size ", shape[axis]);
  }
  shape[axis] = k;
  outputs[0] = outputs[1] = shape;
  return absl::OkStatus();
}

absl::Status CompressOp::InferTypes(std::span<const ValueType> inputs,
                                    std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(InferSteeredTypes(inputs.first(1), outputs));
  return ExpectTensorOf(inputs, 1, {DataType::kBool});
}

absl::Status CompressOp::InferShapes(Args inputs, std::span<Dims> outputs) const {
  Dims& shape = outputs[0] = axis_ ? inputs[0].shape : Dims{inputs[0].size()};
  TENON_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_.value_or(0), shape.size()));
  int64_t count = 0;
  int64_t last = -1;
  TENON_RETURN_IF_ERROR(ForEachNonZero(inputs[1], [&](int64_t position) {
    ++count;
    last = position;
  }));
  if (last >= shape[axis]) {
    return InvalidArgument("the condition selects entry ", last, " of only ", shape[axis]);
  }
  shape[axis] = count;
  return absl::OkStatus();
}

AroundAxis CompressOp::Geometry(Args inputs) const {
  if (!axis_) return {{inputs[0].size()}, 0};
  return {inputs[0].shape, *NormalizeAxis(*axis_, inputs[0].rank())};
}

std::span<const OpRow> IndexingOps() { return kOps; }

}  // namespace tenon
