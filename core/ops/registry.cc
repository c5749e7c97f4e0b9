#include "core/ops/registry.h"

#include <unordered_map>

namespace tenon {
namespace {

const OpRow* FindRow(std::string_view op_type) {
  static const auto* const rows = [] {
    auto* index = new std::unordered_map<std::string_view, const OpRow*>;
    for (const auto family :
         {ActivationOps, ArithmeticOps, AttentionOps, CastOps,          ChannelsLastOps,
          ClassicalOps,  ConvOps,       FoldOps,      GenerateOps,      GuardOps,
          IndexingOps,   LayoutOps,     MatmulOps,    NormalizationOps, PoolOps,
          QuantizedOps,  RandomOps,     RecurrentOps, ReduceOps,        ReshapeOps,
          ResizeOps,     RotaryOps,     SamplingOps,  SelectionOps,     SequenceOps,
          SignalOps,     TextOps}) {
      for (const OpRow& row : family()) index->emplace(row.op_type, &row);
    }
    return index;
  }();
  const auto found = rows->find(op_type);
  return found == rows->end() ? nullptr : found->second;
}

absl::Status CheckCount(std::span<const ValueId> ids, Arity arity, std::string_view noun) {
  const int count = static_cast<int>(ids.size());
  if (count > arity.max)
    return InvalidModel("has ", count, " ", noun, "s; the most is ", arity.max);
  const int required = arity.max == kVariadic ? std::max(count, arity.min) : arity.min;
  for (int i = 0; i < required; ++i) {
    if (i >= count || ids[i] == kOmitted) return InvalidModel(noun, " ", i, " is missing");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckArity(const Node& node, Arity inputs, Arity outputs) {
  TENON_RETURN_IF_ERROR(CheckCount(node.inputs, inputs, "input"));
  return CheckCount(node.outputs, outputs, "output");
}

bool HasOp(std::string_view op_type) { return FindRow(op_type) != nullptr; }

absl::StatusOr<std::unique_ptr<Op>> MakeOp(const Node& node) {
  const OpRow* row = FindRow(node.op_type);
  if (row == nullptr) return NotImplemented("unsupported operator ", node.op_type);
  TENON_RETURN_IF_ERROR(CheckArity(node, row->inputs, row->outputs));
  NodeReader reader(node);
  std::unique_ptr<Op> op = row->make(reader);
  TENON_RETURN_IF_ERROR(reader.status());
  return op;
}

}  // namespace tenon
