#include "core/optimizer/attention_operands.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/str_join.h"
#include "core/ops/steering.h"

namespace tenon {
namespace {

// Bounds the work for each node.
constexpr int kMaxDepth = 10;

// The rank, 0 or 1, of what looks like one number computed from shapes.
std::optional<int> RankOfShapeScalar(const Rewriter& rewriter, ValueId id, int depth = 0) {
  if (rewriter.Scalar(id, 1)) return rewriter.ConstantOf(id)->shape().size();
  const Node* node = rewriter.Maker(id);
  if (node == nullptr || depth == kMaxDepth) return std::nullopt;
  const std::string& op = node->op_type;
  if (op == "Shape") return 1;
  const auto rank = [&](int i) { return RankOfShapeScalar(rewriter, InputOf(node, i), depth + 1); };
  if (op == "Cast" || op == "Sqrt" || op == "Reciprocal" || op == "Slice") return rank(0);
  if (op == "Squeeze") return rank(0) ? std::optional(0) : std::nullopt;
  if (op == "Unsqueeze") return rank(0) == 0 ? std::optional(1) : std::nullopt;
  if (op == "Gather") return rank(0) ? rank(1) : std::nullopt;
  if (op != "Add" && op != "Mul" && op != "Div" && op != "Pow") return std::nullopt;
  const std::optional<int> left = rank(0);
  const std::optional<int> right = left ? rank(1) : std::nullopt;
  return right ? std::max(left, right) : std::nullopt;
}

bool HoldsOnlyOnes(const Constant* constant) {
  constexpr size_t kMostBytes = 1 << 16;
  if (constant == nullptr || constant->byte_size() > kMostBytes) return false;
  std::vector<std::byte> bytes(constant->byte_size());
  if (!constant->Read(0, bytes).ok()) return false;
  const Tensor tensor = Tensor::Dense(constant->type(), constant->shape(), bytes.data());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (ReadNumber(tensor, i) != 1) return false;
  }
  return true;
}

bool IsOnes(const Rewriter& rewriter, ValueId id) {
  if (const Node* fill = rewriter.Maker(id, "ConstantOfShape")) {
    return HoldsOnlyOnes(NodeReader(*fill).Find<ConstantPtr>("value").value_or(nullptr).get());
  }
  const Node* expand = rewriter.Maker(id, "Expand");
  return HoldsOnlyOnes(rewriter.ConstantOf(expand != nullptr ? expand->inputs[0] : id));
}

// The value that `id` holds copies of, or kOmitted.
ValueId UndoCopies(const Rewriter& rewriter, ValueId id) {
  const Node* node = rewriter.Maker(id);
  if (node == nullptr) return kOmitted;
  if (node->op_type == "Expand" || node->op_type == "Tile") return node->inputs[0];
  if (node->op_type != "Mul") return kOmitted;
  for (const int i : {0, 1}) {
    if (IsOnes(rewriter, node->inputs[i])) return node->inputs[1 - i];
  }
  return kOmitted;
}

// Each of these moves `operand` one step back, if that step is of its kind.

bool UndoTranspose(const Rewriter& rewriter, Operand& operand) {
  const Node* transpose = rewriter.Maker(operand.value, "Transpose");
  const Dims permutation = PermutationOf(transpose);
  if (permutation.size() != 4) return false;
  for (int64_t& axis : operand.axes) axis = permutation[axis];
  operand.value = transpose->inputs[0];
  operand.transposed = true;
  return true;
}

// A Transpose of the last two axes, for which the first two were merged.
bool UndoFlatTranspose(const Rewriter& rewriter, Operand& operand) {
  const ValueId turned = InputOf(rewriter.Maker(operand.value, "Reshape"), 0);
  const Node* transpose = rewriter.Maker(turned, "Transpose");
  const ValueId flat = InputOf(transpose, 0);
  const ValueId source = InputOf(rewriter.Maker(flat, "Reshape"), 0);
  if (source == kOmitted || PermutationOf(transpose) != Dims{0, 2, 1}) return false;
  operand.checks.push_back(
      {"transposed keys",
       {{kOmitted, "*"}, {source, "a,b,c,d"}, {flat, "ab,c,d"}, {operand.value, "a,b,d,c"}}});
  for (int64_t& axis : operand.axes) axis = axis < 2 ? axis : 5 - axis;
  operand.shared |= rewriter.ElementReads(turned) > 1 || rewriter.ElementReads(flat) > 1;
  operand.value = source;
  operand.transposed = true;
  return true;
}

// A new axis after that of the heads, copies along it, and the two merged.
bool UndoRepeat(Rewriter& rewriter, Operand& operand) {
  const ValueId copies = InputOf(rewriter.Maker(operand.value, "Reshape"), 0);
  const ValueId widened = UndoCopies(rewriter, copies);
  const Node* unsqueeze = rewriter.Maker(widened, "Unsqueeze");
  const ValueId source =
      InputOf(unsqueeze != nullptr ? unsqueeze : rewriter.Maker(widened, "Reshape"), 0);
  if (source == kOmitted || operand.repeated) return false;
  const int64_t head = operand.axes[1];
  const int64_t new_axis = AxisOf(rewriter, unsqueeze).value_or(head + 1);
  if (new_axis != head + 1 && new_axis != head + 1 - 5) {
    rewriter.Note("repeated heads", "the copies of a head are not next to each other");
    return false;
  }
  const auto with_heads = [&](std::string_view heads) {
    std::array<std::string_view, 4> sizes = {"a", "b", "c", "d"};
    sizes[head] = heads;
    return absl::StrJoin(sizes, ",");
  };
  operand.checks.push_back({"repeated heads",
                            {{kOmitted, "B,Gn,S,D"},
                             {source, with_heads("G")},
                             {widened, with_heads("G,1")},
                             {copies, with_heads("G,n")},
                             {operand.value, with_heads("Gn")}}});
  operand.shared |= rewriter.ElementReads(copies) > 1 || rewriter.ElementReads(widened) > 1;
  operand.value = source;
  operand.repeated = true;
  return true;
}

bool UndoScale(const Rewriter& rewriter, Operand& operand, Scale* scale) {
  const ValueId source = scale != nullptr ? scale->Undo(rewriter, operand.value) : kOmitted;
  if (source != kOmitted) operand.value = source;
  return source != kOmitted;
}

bool IsAxis(std::optional<int64_t> stated, int64_t axis) {
  return stated == axis || stated == axis - 4;
}

// The indices by which `past` has been gathered along the batch, from before they were widened.
ValueId BeamsOf(const Rewriter& rewriter, ValueId past, int64_t batch_axis) {
  const Node* gather = rewriter.Maker(past, "Gather");
  if (gather == nullptr || !IsAxis(NodeReader(*gather).Int("axis", 0), batch_axis) ||
      rewriter.ElementReads(past) > 1) {
    return kOmitted;
  }
  const ValueId indices = gather->inputs[1];
  // A constant rather picks one layer from a stack of pasts.
  if (rewriter.ConstantOf(indices) != nullptr) return kOmitted;
  const ValueId narrow = InputOf(rewriter.Maker(indices, "Cast"), 0);
  return narrow != kOmitted && rewriter.TypeOf(narrow) == DataType::kInt32 ? narrow : indices;
}

// Empty if nothing speaks against it.
std::string_view ObjectionToCache(const Rewriter& rewriter, const Operand& operand) {
  const Node* concat = rewriter.Maker(operand.value, "Concat");
  if (concat == nullptr || concat->inputs.size() != 2 ||
      !IsAxis(AxisOf(rewriter, concat), operand.axes[2])) {
    return "the keys and the values are not both a past joined with new positions";
  }
  if (operand.axes[3] != 3) return "the elements of a head are not the last axis of the past";
  const int64_t listed = rewriter.OutputCount(operand.value);
  if (listed == 0) return "a present is not an output of the graph";
  if (operand.shared || rewriter.ElementReads(operand.value) > listed + 1) {
    return "another node reads a present";
  }
  return "";
}

}  // namespace

bool Scale::Absorb(const Rewriter& rewriter, const Node& node, int position) {
  const bool divides = node.op_type == "Div" && position == 0;
  if (!divides && node.op_type != "Mul") return false;
  const ValueId factor = node.inputs[1 - position];
  if (const std::optional<double> number = rewriter.Scalar(factor, 4)) {
    const double product = divides ? constant / *number : constant * *number;
    if (!(std::abs(product) > 1e-30 && std::abs(product) < 1e30)) return false;
    constant = product;
    return true;
  }
  const std::optional<int> rank = RankOfShapeScalar(rewriter, factor);
  if (rank) computed.push_back({factor, divides, *rank});
  return rank.has_value();
}

ValueId Scale::Undo(const Rewriter& rewriter, ValueId id) {
  const Node* node = rewriter.Maker(id);
  for (const int i : {0, 1}) {
    if (node != nullptr && Absorb(rewriter, *node, i)) return node->inputs[i];
  }
  return kOmitted;
}

ValueId Scale::ApplyComputedFactors(Rewriter& rewriter, ValueId query) const {
  if (computed.empty()) return query;
  ValueId product = rewriter.AddScalar(DataType::kFloat32, 1);
  const auto as = [&](DataType type, ValueId id) {
    if (rewriter.TypeOf(id) == type) return id;
    return rewriter.Emit("Cast", {id}, {{"to", static_cast<int64_t>(type)}}, type);
  };
  int rank = 0;
  for (const Computed& factor : computed) {
    product = rewriter.Emit(factor.divides ? "Div" : "Mul",
                            {product, as(DataType::kFloat32, factor.value)});
    rank = std::max(rank, factor.rank);
  }
  product = rewriter.Guard("scalar scale", {{product, rank == 0 ? "" : "1"}}, /*dense=*/true);
  return rewriter.Emit("Mul", {query, as(rewriter.TypeOf(query), product)});
}

Operand TraceOperand(Rewriter& rewriter, ValueId id, const HeadAxes& axes, Scale* scale) {
  Operand operand = {id, axes};
  for (int depth = 0; depth < kMaxDepth; ++depth) {
    const ValueId later = operand.value;
    if (!UndoTranspose(rewriter, operand) && !UndoFlatTranspose(rewriter, operand) &&
        !UndoRepeat(rewriter, operand) && !UndoScale(rewriter, operand, scale)) {
      break;
    }
    operand.shared |= rewriter.ElementReads(later) > 1;
  }
  return operand;
}

std::optional<Cache> MatchCache(Rewriter& rewriter, const Operand& key, const Operand& value) {
  const Node* keys = rewriter.Maker(key.value, "Concat");
  const Node* values = rewriter.Maker(value.value, "Concat");
  if (values == nullptr) return std::nullopt;  // Keys alone are often joined from parts of heads.
  std::string_view objection = ObjectionToCache(rewriter, key);
  if (objection.empty()) objection = ObjectionToCache(rewriter, value);
  if (objection.empty() && key.axes != value.axes) objection = "the two pasts differ in layout";
  if (!objection.empty()) {
    rewriter.Note("KV cache", objection);
    return std::nullopt;
  }

  Cache cache = {{keys->inputs[1], values->inputs[1]}, {keys->inputs[0], values->inputs[0]}};
  const ValueId beams = BeamsOf(rewriter, cache.pasts[0], key.axes[0]);
  if (beams != BeamsOf(rewriter, cache.pasts[1], key.axes[0])) {
    rewriter.Note("beam reordering", "the two pasts are not gathered by the same indices");
  } else if (beams != kOmitted) {
    cache.beams = beams;
    for (ValueId& past : cache.pasts) past = rewriter.Maker(past)->inputs[0];
  }
  return cache;
}

}  // namespace tenon
