// Rotary embedding: each head is cut into two strands, a and b, which are its halves or its even
// and odd elements, and becomes (a cos - b sin, b cos + a sin).
#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/common/shape.h"
#include "core/ops/node_reader.h"
#include "core/optimizer/fusion.h"
#include "core/optimizer/liveness.h"

namespace tenon {
namespace {

// A tensor and two parts of it. The sizes, and so the axis, are left for a guard to check.
struct Strands {
  ValueId whole = kOmitted;
  ValueId a = kOmitted;
  ValueId b = kOmitted;
  bool interleaved = false;
  std::vector<Assumption> steps;  // Of the values on the way, if a and b are "...,h".
};

// If `a` and `b` are a front and the rest of one tensor, or its even and its odd elements.
std::optional<Strands> MatchCut(const Rewriter& rewriter, ValueId a, ValueId b) {
  if (const Node* split = rewriter.Maker(a, "Split")) {
    if (split->outputs != std::vector{a, b}) return std::nullopt;
    return Strands{split->inputs[0], a, b};
  }
  const Node* first = rewriter.Maker(a, "Slice");
  const Node* second = rewriter.Maker(b, "Slice");
  if (first == nullptr || InputOf(second, 0) != first->inputs[0]) return std::nullopt;
  const auto number = [&](const Node* slice, int i) {
    return i == 4 && InputOf(slice, i) == kOmitted ? 1 : rewriter.Scalar(InputOf(slice, i), 1);
  };
  const std::optional<double> step = number(first, 4);
  if (number(first, 1) != 0 || number(second, 4) != step || !number(first, 3) ||
      number(first, 3) != number(second, 3)) {
    return std::nullopt;
  }
  if (step == 2 && number(second, 1) == 1) return Strands{first->inputs[0], a, b, true};
  const bool reaches_end = number(second, 2) >= kMaxTensorBytes;
  const bool adjoins = first->inputs[2] == second->inputs[1] ||
                       (number(first, 2) && number(first, 2) == number(second, 1));
  if (step != 1 || (!reaches_end && !adjoins)) return std::nullopt;
  return Strands{first->inputs[0], a, b};
}

// Whether it may be the last axis of a tensor with heads.
bool MayBeLast(std::optional<int64_t> axis) { return axis == -1 || axis >= 2; }

// If `node` puts two values one after the other, or in turns.
std::optional<Strands> MatchJoin(const Rewriter& rewriter, const Node* node) {
  if (node == nullptr) return std::nullopt;
  const bool interleaved = node->op_type == "Reshape";
  const Node* concat = interleaved ? rewriter.Maker(node->inputs[0]) : node;
  if (concat == nullptr || concat->op_type != "Concat" || concat->inputs.size() != 2 ||
      !MayBeLast(AxisOf(rewriter, concat))) {
    return std::nullopt;
  }
  Strands join = {node->outputs[0], concat->inputs[0], concat->inputs[1], interleaved};
  if (!interleaved) return join;
  join.steps = {{join.a, "...,h,1"}, {join.b, "...,h,1"}, {concat->outputs[0], "...,h,2"}};
  for (ValueId* strand : {&join.a, &join.b}) {
    const Node* unsqueeze = rewriter.Maker(*strand, "Unsqueeze");
    if (!MayBeLast(AxisOf(rewriter, unsqueeze))) return std::nullopt;
    *strand = unsqueeze->inputs[0];
  }
  return join;
}

struct Rotation {
  Strands cut;
  Strands join;
  ValueId cos = kOmitted;
  ValueId sin = kOmitted;
  bool full_tables = false;
};

// x * cos + join(-b, a) * sin.
std::optional<Rotation> MatchSum(const Rewriter& rewriter, const Node& node) {
  if (node.op_type != "Add") return std::nullopt;
  for (const int term : {0, 1}) {
    const Node* turned = rewriter.Maker(node.inputs[term], "Mul");
    for (const int factor : {0, 1}) {
      const auto join = MatchJoin(rewriter, rewriter.Maker(InputOf(turned, factor)));
      if (!join) continue;
      const auto cut = MatchCut(rewriter, join->b, InputOf(rewriter.Maker(join->a, "Neg"), 0));
      if (!cut) continue;
      const ValueId cos = OtherInput(rewriter.Maker(node.inputs[1 - term], "Mul"), cut->whole);
      if (cos != kOmitted) return Rotation{*cut, *join, cos, turned->inputs[1 - factor], true};
    }
  }
  return std::nullopt;
}

// join(a * cos - b * sin, b * cos + a * sin).
std::optional<Rotation> MatchStrandByStrand(const Rewriter& rewriter, const Node& node) {
  const std::optional<Strands> join = MatchJoin(rewriter, &node);
  if (!join) return std::nullopt;
  const auto term = [&](ValueId sum, std::string_view op_type, int i) {
    return rewriter.Maker(InputOf(rewriter.Maker(sum, op_type), i), "Mul");
  };
  const Node* a_cos = term(join->a, "Sub", 0);
  const Node* b_sin = term(join->a, "Sub", 1);
  if (a_cos == nullptr || b_sin == nullptr) return std::nullopt;
  for (const int i : {0, 1}) {
    for (const int j : {0, 1}) {
      const auto cut = MatchCut(rewriter, a_cos->inputs[i], b_sin->inputs[j]);
      if (!cut) continue;
      Rotation rotation = {*cut, *join, a_cos->inputs[1 - i], b_sin->inputs[1 - j]};
      for (const int k : {0, 1}) {
        if (OtherInput(term(join->b, "Add", k), cut->b) == rotation.cos &&
            OtherInput(term(join->b, "Add", 1 - k), cut->a) == rotation.sin) {
          return rotation;
        }
      }
    }
  }
  return std::nullopt;
}

// A tenon.Rotary of one input.
bool IsSingleRotary(const Node* node) {
  return node != nullptr && node->op_type == "tenon.Rotary" && node->outputs.size() == 1 &&
         InputOf(node, 3) == kOmitted;
}

bool HasNorm(const Node& rotary) { return NodeReader(rotary).String("norm", "none") != "none"; }

void Pair(Model& model, Graph& graph, const std::vector<int64_t>& element_reads) {
  Node* waiting = nullptr;  // Nothing has read its result yet, so it can be made later.
  for (Node& node : graph.nodes) {
    for (Graph& subgraph : node.subgraphs) Pair(model, subgraph, element_reads);
    if (waiting != nullptr && std::ranges::count(Reads(model, node), waiting->outputs[0]) > 0) {
      waiting = nullptr;
    }
    if (!IsSingleRotary(&node) || element_reads[node.outputs[0]] == 0) continue;
    if (waiting == nullptr || waiting->attributes != node.attributes ||
        waiting->inputs[1] != node.inputs[1] || waiting->inputs[2] != node.inputs[2]) {
      waiting = &node;
      continue;
    }
    node.inputs = {waiting->inputs[0],  node.inputs[1],      node.inputs[2],    node.inputs[0],
                   InputOf(waiting, 4), InputOf(waiting, 5), InputOf(&node, 4), InputOf(&node, 5)};
    node.outputs = {waiting->outputs[0], node.outputs[0]};
    std::exchange(waiting, nullptr)->outputs.clear();
    model.fusions.push_back({"rotary of Q and K in one step", node.name});
  }
}

}  // namespace

void RecognizeRotary(Rewriter& rewriter, Node& node) {
  std::optional<Rotation> rotation = MatchSum(rewriter, node);
  if (!rotation) rotation = MatchStrandByStrand(rewriter, node);
  if (!rotation) return;
  const auto& [cut, join, cos, sin, full_tables] = *rotation;
  if (cut.interleaved != join.interleaved) {
    return rewriter.Note("rotary", "a head is joined in another order than it was cut");
  }
  rewriter.Note("rotary");
  const ValueId result = rewriter.Retire(node);
  const char* const table = full_tables ? "*,2h" : "*,h";
  std::vector<Assumption> assumptions = {
      {cut.whole, "...,2h"}, {cut.a, "...,h"},
      {cut.b, "...,h"},      {cos, table},
      {sin, table},          {join.whole == result ? node.outputs[0] : join.whole, "...,2h"}};
  assumptions.insert(assumptions.end(), join.steps.begin(), join.steps.end());
  Node rotary =
      MakeNode("tenon.Rotary", {rewriter.Guard("strands of a head", assumptions), cos, sin},
               {{"interleaved", int64_t{cut.interleaved}}, {"full_tables", int64_t{full_tables}}});
  rotary.outputs = {result};
  rewriter.Emit(std::move(rotary));
}

// Concat(rotary(front of x), rest of x).
void RecognizePartialRotary(Rewriter& rewriter, Node& node) {
  if (node.op_type != "Concat" || !MatchJoin(rewriter, &node)) return;
  const Node* rotary = rewriter.Maker(node.inputs[0]);
  if (!IsSingleRotary(rotary) || HasNorm(*rotary) || rewriter.ElementReads(node.inputs[0]) > 1) {
    return;
  }
  const auto cut = MatchCut(rewriter, Unguarded(rewriter, rotary->inputs[0]), node.inputs[1]);
  if (!cut || cut->interleaved) return;
  rewriter.Note("partial rotary");
  Node whole = *rotary;
  whole.outputs = {rewriter.Retire(node)};
  whole.inputs[0] = rewriter.Guard(
      "front of a head",
      {{cut->whole, "...,d"}, {cut->a, "...,r"}, {cut->b, "...,p"}, {node.outputs[0], "...,d"}});
  rewriter.Emit(std::move(whole));
}

void AbsorbHeadNorm(Rewriter& rewriter, Node& node) {
  if (!IsSingleRotary(&node) || HasNorm(node)) return;
  const ValueId heads = Unguarded(rewriter, node.inputs[0]);
  const Node* transpose = rewriter.Maker(heads, "Transpose");
  const ValueId normalized = transpose != nullptr ? transpose->inputs[0] : heads;
  const Node* norm = rewriter.Maker(normalized);
  if (!IsRowNorm(norm)) return;
  const Dims permutation = PermutationOf(transpose);
  if (transpose != nullptr &&
      (permutation.empty() || permutation.back() != permutation.size() - 1)) {
    return rewriter.Note("norm of heads", "the norm is not over the axis that is rotated");
  }
  if (rewriter.ElementReads(heads) > 1 || rewriter.ElementReads(normalized) > 1) {
    return rewriter.Note("norm of heads", "something else reads the normalized heads");
  }
  if (!RowLengthOf(rewriter, *norm)) {
    return rewriter.Note("norm of heads", "the norm's parameters are not constant vectors");
  }

  rewriter.Note("norm of heads");
  ValueId raw = norm->inputs[0];
  if (transpose != nullptr) raw = rewriter.Emit("Transpose", {raw}, transpose->attributes);
  Node fused = node;
  // Watching the old input keeps its guards in force.
  fused.inputs[0] = rewriter.Guard("norm of heads", {{raw, "..."}, {node.inputs[0], "..."}});
  fused.inputs.resize(3);
  fused.inputs.insert(fused.inputs.end(), {kOmitted, norm->inputs[1], InputOf(norm, 2)});
  fused.attributes["norm"] = std::string(norm->op_type == "RMSNormalization" ? "rms" : "layer");
  fused.attributes["epsilon"] = NodeReader(*norm).Float("epsilon", 1e-5F);
  fused.outputs = {rewriter.Retire(node)};
  rewriter.Emit(std::move(fused));
}

void PairRotaries(Model& model) {
  Pair(model, model.graph, CountElementReads(model));
  RemoveDeadCode(model);
}

}  // namespace tenon
