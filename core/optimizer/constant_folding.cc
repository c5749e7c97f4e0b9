#include "core/optimizer/constant_folding.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/ops/constant_args.h"
#include "core/ops/generate.h"
#include "core/ops/registry.h"
#include "core/optimizer/liveness.h"

namespace tenon {
namespace {

using Results = absl::StatusOr<std::vector<ConstantPtr>>;

// A larger constant is a weight, of which no second copy may be kept.
constexpr size_t kSmallConstantBytes = size_t{64} << 10;

// Weights that are computed when read are computed anew for each reader. These bound that work, in
// bytes read and made: for one weight, and for a model. The least for a node bounds their depth.
constexpr size_t kMostDeferredWork = 8 * kMaxFoldedBytes;
constexpr size_t kLeastWorkOfNode = kMostDeferredWork / 32;
constexpr size_t kMostRepeatedWork = size_t{16} << 30;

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

// Computes one output of a node when it is first read, and lets it go after its last byte. `model`
// holds that node alone.
Constant::Reader Deferred(std::shared_ptr<const Model> model, size_t output,
                          ConstantEvaluator evaluate) {
  return [model = std::move(model), output, evaluate = std::move(evaluate), result = ConstantPtr(),
          mutex = std::make_shared<std::mutex>()](
             size_t offset, std::span<std::byte> out) mutable -> absl::Status {
    const std::lock_guard lock(*mutex);
    if (!result) {
      const Node& node = model->graph.nodes[0];
      const Results results = evaluate(*model, node, 4 * kMaxFoldedBytes);
      TENON_RETURN_IF_ERROR(At(Describe(*model, node), results.status()));
      result = (*results)[output];
    }
    const ConstantPtr kept = result;
    if (offset + out.size() == kept->byte_size()) result = nullptr;
    return kept->Read(offset, out);
  };
}

std::shared_ptr<const Model> Isolate(const Model& model, Node node) {
  auto alone = std::make_shared<Model>();
  for (auto* ids : {&node.inputs, &node.outputs}) {
    for (ValueId& id : *ids) {
      if (id != kOmitted) id = alone->AddValue(model.values[id]);
    }
  }
  alone->graph.nodes.push_back(std::move(node));
  return alone;
}

class Folder {
 public:
  Folder(Model& model, const ConstantEvaluator& evaluate)
      : model_(model),
        evaluate_(evaluate),
        reads_(CountReads(model)),
        stand_ins_(reads_.size()),
        work_(reads_.size()) {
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
      if (node.op_type == "CastLike") MakePlainCast(node);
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

  // Types are known by now, so its second input need not be waited for.
  void MakePlainCast(Node& node) {
    node.op_type = "Cast";
    node.attributes["to"] = static_cast<int64_t>(model_.values[node.inputs[1]].type.element);
    --reads_[node.inputs[1]];
    node.inputs.pop_back();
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
    // Strings would point into the constants that folding lets go of.
    const auto is_plain = [&](ValueId id) {
      if (id == kOmitted) return true;
      const ValueType& type = model_.values[id].type;
      return type.is_tensor() && type.element != DataType::kString;
    };
    if (!node.subgraphs.empty() || !std::ranges::all_of(node.inputs, is_constant) ||
        !std::ranges::all_of(node.outputs, is_plain)) {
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
    if (op->traits().random) return NotImplemented("each run has its own");
    if (op->traits().dynamic) return NotImplemented("it has no shape rule");
    const bool fills = node.op_type == "ConstantOfShape";
    const bool reshapes = op->traits().aliasing == Aliasing::kReshape;
    if ((reshapes || node.op_type == "Transpose") && reads_[node.inputs[0]] > 1 &&
        model_.values[node.inputs[0]].constant->byte_size() > kSmallConstantBytes) {
      return NotImplemented("a weight that something else reads would be resident in both shapes");
    }
    if (node.op_type == "DequantizeLinear" &&
        model_.values[node.inputs[0]].constant->byte_size() > kSmallConstantBytes) {
      return NotImplemented("a quantised weight stays quantised");
    }
    if (!fills && !reshapes) return Compute(node, *op);

    TENON_ASSIGN_OR_RETURN(const ConstantArgs args,
                           ConstantArgs::Infer(model_, node, *op, kMaxFoldedBytes));
    const Tensor& output = args.outputs()[0];
    TENON_ASSIGN_OR_RETURN(Constant::Reader reader,
                           fills ? Fill(static_cast<const ConstantOfShapeOp&>(*op), output)
                                 : Forward(node.inputs[0], node.outputs[0]));
    const size_t working_bytes = model_.values[node.inputs[0]].constant->working_bytes();
    return Results(
        {std::make_shared<Constant>(output.type, output.shape, std::move(reader), working_bytes)});
  }

  absl::StatusOr<Constant::Reader> Fill(const ConstantOfShapeOp& op, const Tensor& output) {
    TENON_RETURN_IF_ERROR(Spend(output.byte_size(), fill_budget_));
    return Filler(op.bits(), output.element_bytes());
  }

  // Reads another constant's bytes as they are.
  absl::StatusOr<Constant::Reader> Forward(ValueId from, ValueId to) {
    const auto earlier = sources_.find(from);
    ConstantPtr source = earlier != sources_.end() ? earlier->second : model_.values[from].constant;
    if (reads_[from] > 1) TENON_RETURN_IF_ERROR(SpendOnNode(source->byte_size()));
    sources_[to] = source;
    work_[to] = work_[from];
    return [source](size_t offset, std::span<std::byte> out) { return source->Read(offset, out); };
  }

  Results Compute(const Node& node, const Op& op) {
    if (!evaluate_) return NotImplemented("no evaluator");
    size_t read = 0;
    size_t earlier_work = 0;
    size_t earlier_working_bytes = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kOmitted || op.traits().shape_inputs.contains(i)) continue;
      const Constant& input = *model_.values[node.inputs[i]].constant;
      read += input.byte_size();
      earlier_work += work_[node.inputs[i]];
      earlier_working_bytes = std::max(earlier_working_bytes, input.working_bytes());
    }
    TENON_RETURN_IF_ERROR(SpendOnNode(read));
    TENON_RETURN_IF_ERROR(Spend(earlier_work, repeat_budget_));
    TENON_ASSIGN_OR_RETURN(const ConstantArgs args,
                           ConstantArgs::Infer(model_, node, op, kMaxFoldedBytes));
    const Args outputs = args.outputs();
    size_t made = 0;
    for (int i = 0; i < outputs.size(); ++i) made += outputs.has(i) ? outputs[i].byte_size() : 0;
    TENON_RETURN_IF_ERROR(SpendOnNode(made));

    const size_t work = earlier_work + std::max(read + made, kLeastWorkOfNode);
    if (made / outputs.size() <= kSmallConstantBytes || work > kMostDeferredWork ||
        !Spend(work * outputs.size(), repeat_budget_).ok()) {
      return evaluate_(model_, node, 4 * kMaxFoldedBytes);
    }
    // The evaluator copies what it has made.
    const size_t working_bytes = read + std::max(earlier_working_bytes, 2 * made);
    const std::shared_ptr<const Model> alone = Isolate(model_, node);
    std::vector<ConstantPtr> results(outputs.size());
    for (int i = 0; i < outputs.size(); ++i) {
      if (!outputs.has(i)) continue;
      work_[node.outputs[i]] = work;
      results[i] = std::make_shared<Constant>(outputs[i].type, outputs[i].shape,
                                              Deferred(alone, i, evaluate_), working_bytes);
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
  std::vector<size_t> work_;  // That reading a value sets off.
  // Where a reshaped constant's bytes come from, so that a chain of reshapes is not one of calls.
  std::unordered_map<ValueId, ConstantPtr> sources_;
  size_t budget_ = kMaxFoldedBytesPerModel;
  size_t fill_budget_ = kMaxFilledBytesPerModel;
  size_t repeat_budget_ = kMostRepeatedWork;
};

}  // namespace

void FoldConstants(Model& model, const ConstantEvaluator& evaluate) {
  Folder(model, evaluate).FoldGraph(model.graph);
}

}  // namespace tenon
