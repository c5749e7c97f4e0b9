#include "core/optimizer/constant_folding.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ops/constant_args.h"
#include "core/ops/generate.h"
#include "core/ops/registry.h"
#include "core/optimizer/liveness.h"

namespace tenon {
namespace {

using Results = absl::StatusOr<std::vector<ConstantPtr>>;

absl::Status Spend(size_t bytes, size_t& budget) {
  if (bytes > budget) return absl::ResourceExhaustedError("over the limit on folding");
  budget -= bytes;
  return absl::OkStatus();
}

// Repeats the `width` low bytes of `bits`, doubling what it copies at a time.
Constant::Reader Filler(uint64_t bits, size_t width) {
  return [=](size_t /*offset*/, std::span<std::byte> out) {
    std::memcpy(out.data(), &bits, width);
    for (size_t done = width; done < out.size(); done *= 2) {
      std::memcpy(&out[done], out.data(), std::min(done, out.size() - done));
    }
    return absl::OkStatus();
  };
}

class Folder {
 public:
  Folder(Model& model, const ConstantEvaluator& evaluate)
      : model_(model), evaluate_(evaluate), reads_(CountReads(model)), stand_ins_(reads_.size()) {
    std::iota(stand_ins_.begin(), stand_ins_.end(), 0);
  }

  void FoldGraph(Graph& graph) {
    std::vector<Node> kept;
    FoldInto(graph, kept);
    graph.nodes = std::move(kept);
  }

 private:
  // Moves the nodes of `graph` that are still needed to the end of `kept`.
  void FoldInto(Graph& graph, std::vector<Node>& kept) {
    for (Node& node : graph.nodes) {
      Substitute(node.inputs);
      if (PassesOn(node)) {
        Replace(node.outputs[0], node.inputs[0]);
      } else if (Graph* branch = TakenBranch(node)) {
        FoldInto(*branch, kept);
        for (size_t i = 0; i < node.outputs.size(); ++i) {
          Replace(node.outputs[i], branch->outputs[i]);
        }
      } else if (!FoldNode(node)) {
        for (Graph& subgraph : node.subgraphs) FoldGraph(subgraph);
        kept.push_back(std::move(node));
      }
    }
    Substitute(graph.outputs);
  }

  void Substitute(std::vector<ValueId>& ids) const {
    for (ValueId& id : ids) {
      if (id != kOmitted) id = stand_ins_[id];
    }
  }

  void Replace(ValueId id, ValueId stand_in) {
    stand_ins_[id] = stand_in;
    reads_[stand_in] += reads_[id] - 1;
  }

  // Empty unless the value is a constant that holds one bool.
  std::optional<bool> KnownFlag(ValueId id) const {
    const ConstantPtr& constant = model_.values[id].constant;
    std::byte flag{};
    if (!constant || constant->size() != 1 || !constant->Read(0, {&flag, 1}).ok()) return {};
    return flag != std::byte{0};
  }

  bool PassesOn(const Node& node) const {
    if (node.op_type != "Dropout") return node.op_type == "Identity";
    const ValueId mask = node.outputs.size() > 1 ? node.outputs[1] : kOmitted;
    const ValueId training = node.inputs.size() > 2 ? node.inputs[2] : kOmitted;
    return (mask == kOmitted || reads_[mask] == 0) &&
           (training == kOmitted || KnownFlag(training) == false);
  }

  Graph* TakenBranch(Node& node) const {
    if (node.op_type != "If") return nullptr;
    const std::optional<bool> condition = KnownFlag(node.inputs[0]);
    return condition ? &node.subgraphs[*condition ? 0 : 1] : nullptr;
  }

  bool FoldNode(const Node& node) {
    const auto is_constant = [&](ValueId id) {
      return id == kOmitted || model_.values[id].constant != nullptr;
    };
    const auto is_tensor = [&](ValueId id) {
      return id == kOmitted || model_.values[id].type.is_tensor();
    };
    if (!node.subgraphs.empty() || !std::ranges::all_of(node.inputs, is_constant) ||
        !std::ranges::all_of(node.outputs, is_tensor)) {
      return false;
    }
    const Results results = Evaluate(node);
    if (!results.ok()) return false;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kOmitted) model_.values[node.outputs[i]].constant = (*results)[i];
    }
    for (const ValueId id : node.inputs) {
      if (id != kOmitted && --reads_[id] == 0) model_.values[id].constant = nullptr;
    }
    return true;
  }

  Results Evaluate(const Node& node) {
    TENON_ASSIGN_OR_RETURN(const std::unique_ptr<Op> op, MakeOp(node));
    const bool fills = node.op_type == "ConstantOfShape";
    if (!fills && op->traits().aliasing != Aliasing::kReshape) return Compute(node, *op);

    TENON_ASSIGN_OR_RETURN(const ConstantArgs args,
                           ConstantArgs::Infer(model_, node, *op, kMaxFoldedBytes));
    const Tensor& output = args.outputs()[0];
    TENON_ASSIGN_OR_RETURN(Constant::Reader reader,
                           fills ? Fill(static_cast<const ConstantOfShapeOp&>(*op), output)
                                 : Forward(node.inputs[0], node.outputs[0]));
    return Results({std::make_shared<Constant>(output.type, output.shape, std::move(reader))});
  }

  absl::StatusOr<Constant::Reader> Fill(const ConstantOfShapeOp& op, const Tensor& output) {
    TENON_RETURN_IF_ERROR(Spend(output.byte_size(), fill_budget_));
    return Filler(op.bits(), output.element_bytes());
  }

  // Reads another constant's bytes as they are.
  absl::StatusOr<Constant::Reader> Forward(ValueId from, ValueId to) {
    const auto earlier = sources_.find(from);
    ConstantPtr source = earlier != sources_.end() ? earlier->second : model_.values[from].constant;
    // What something else reads too would be resident in both shapes.
    if (reads_[from] > 1) TENON_RETURN_IF_ERROR(SpendOnNode(source->byte_size()));
    sources_[to] = source;
    return [source](size_t offset, std::span<std::byte> out) { return source->Read(offset, out); };
  }

  Results Compute(const Node& node, const Op& op) {
    if (!evaluate_) return NotImplemented("no evaluator");
    size_t read = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kOmitted || op.traits().shape_inputs.contains(i)) continue;
      read += model_.values[node.inputs[i]].constant->byte_size();
    }
    TENON_RETURN_IF_ERROR(SpendOnNode(read));
    TENON_ASSIGN_OR_RETURN(std::vector<ConstantPtr> results,
                           evaluate_(model_, node, std::min(kMaxFoldedBytes, read + budget_)));
    for (const ConstantPtr& result : results) {
      if (result) TENON_RETURN_IF_ERROR(Spend(result->byte_size(), budget_));
    }
    return results;
  }

  absl::Status SpendOnNode(size_t bytes) {
    size_t node_budget = kMaxFoldedBytes;
    TENON_RETURN_IF_ERROR(Spend(bytes, node_budget));
    return Spend(bytes, budget_);
  }

  Model& model_;
  const ConstantEvaluator& evaluate_;
  std::vector<int64_t> reads_;  // Never too low.
  std::vector<ValueId> stand_ins_;
  // Where a reshaped constant's bytes come from, so that a chain of reshapes is not one of calls.
  absl::flat_hash_map<ValueId, ConstantPtr> sources_;
  size_t budget_ = kMaxFoldedBytesPerModel;
  size_t fill_budget_ = kMaxFilledBytesPerModel;
};

}  // namespace

void FoldConstants(Model& model, const ConstantEvaluator& evaluate) {
  Folder(model, evaluate).FoldGraph(model.graph);
}

}  // namespace tenon
