// From an operator's name to its Op.
#pragma once

#include <limits>
#include <memory>
#include <span>
#include <string_view>

#include "core/graph/graph.h"
#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// How many inputs or outputs a node may list. The first `min` must be present, and so must all
// of a variadic list.
struct Arity {
  int min;
  int max;
};
inline constexpr int kVariadic = std::numeric_limits<int>::max();
inline constexpr int kAnyNumber = kVariadic - 1;  // A list from which any may be omitted.

absl::Status CheckArity(const Node& node, Arity inputs, Arity outputs);

// One row serves all versions of an operator; its constructor tells them apart.
struct OpRow {
  std::string_view op_type;
  Arity inputs;
  Arity outputs;
  std::unique_ptr<Op> (*make)(NodeReader& node);
};

// The usual `make` of a row: T(node, kArguments...).
template <typename T, auto... kArguments>
std::unique_ptr<Op> New(NodeReader& node) {
  return std::make_unique<T>(node, kArguments...);
}

// If and Loop have no Op: they belong to the framework.
bool HasOp(std::string_view op_type);
absl::StatusOr<std::unique_ptr<Op>> MakeOp(const Node& node);

// Each family's table, defined in the file of that name.
std::span<const OpRow> ActivationOps();
std::span<const OpRow> ArithmeticOps();
std::span<const OpRow> AttentionOps();
std::span<const OpRow> CastOps();
std::span<const OpRow> ChannelsLastOps();
std::span<const OpRow> ClassicalOps();
std::span<const OpRow> ConvOps();
std::span<const OpRow> FoldOps();
std::span<const OpRow> GenerateOps();
std::span<const OpRow> GuardOps();
std::span<const OpRow> IndexingOps();
std::span<const OpRow> LayoutOps();
std::span<const OpRow> MatmulOps();
std::span<const OpRow> NormalizationOps();
std::span<const OpRow> PoolOps();
std::span<const OpRow> QuantizedOps();
std::span<const OpRow> RandomOps();
std::span<const OpRow> RecurrentOps();
std::span<const OpRow> ReduceOps();
std::span<const OpRow> ReshapeOps();
std::span<const OpRow> ResizeOps();
std::span<const OpRow> RotaryOps();
std::span<const OpRow> SamplingOps();
std::span<const OpRow> SelectionOps();
std::span<const OpRow> SequenceOps();
std::span<const OpRow> SignalOps();
std::span<const OpRow> TextOps();

}  // namespace tenon
