#include "core/ops/constant_args.h"

namespace tenon {

ConstantArgs::ConstantArgs(const Model& model, const Node& node, size_t max_bytes)
    : model_(model), node_(node), room_(max_bytes) {
  const auto add = [&](ValueId id) {
    if (id == kOmitted) return kOmitted;
    const Value& value = model.values[id];
    tensors_.push_back(
        Tensor::Dense(value.type.element, value.constant ? value.constant->shape() : Dims()));
    return static_cast<int32_t>(tensors_.size() - 1);
  };
  for (const ValueId id : node.inputs) inputs_.push_back(add(id));
  for (const ValueId id : node.outputs) outputs_.push_back(add(id));
}

absl::StatusOr<ConstantArgs> ConstantArgs::Infer(const Model& model, const Node& node, const Op& op,
                                                 size_t max_bytes) {
  ConstantArgs args(model, node, max_bytes);
  for (int i = 0; i < args.inputs().size(); ++i) {
    if (op.traits().value_inputs.contains(i)) TENON_RETURN_IF_ERROR(args.ReadInput(i));
  }
  std::vector<Dims> shapes(node.outputs.size());
  TENON_RETURN_IF_ERROR(op.InferShapes(args.inputs(), shapes));
  for (int i = 0; i < args.outputs().size(); ++i) {
    if (!args.outputs().has(i)) continue;
    Tensor& output = args.tensors_[args.outputs_[i]];
    TENON_RETURN_IF_ERROR(ByteSize(output.type, shapes[i]).status());
    output = Tensor::Dense(output.type, shapes[i]);
  }
  return args;
}

absl::Status ConstantArgs::ReadInput(int position) {
  if (!inputs().has(position) || inputs()[position].data != nullptr) return absl::OkStatus();
  Tensor& input = tensors_[inputs_[position]];
  TENON_ASSIGN_OR_RETURN(input.data, Allocate(input.byte_size()));
  const Constant& constant = *model_.values[node_.inputs[position]].constant;
  return constant.Read(0, {input.as<std::byte>(), input.byte_size()});
}

absl::Status ConstantArgs::AllocateOutput(int position) {
  if (!outputs().has(position) || outputs()[position].data != nullptr) return absl::OkStatus();
  Tensor& output = tensors_[outputs_[position]];
  TENON_ASSIGN_OR_RETURN(output.data, Allocate(output.byte_size()));
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> ConstantArgs::Allocate(size_t bytes) {
  if (bytes > room_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("it needs another ", bytes, " bytes, but the limit leaves ", room_));
  }
  room_ -= bytes;
  return reinterpret_cast<std::byte*>(blocks_.emplace_back(bytes / sizeof(CacheLine) + 1).data());
}

}  // namespace tenon
