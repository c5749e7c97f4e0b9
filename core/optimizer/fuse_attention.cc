// softmax(mask(cap(scale * Q K^T))) V, with all that leads from a past to K and V.
#include <algorithm>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "core/ops/node_reader.h"
#include "core/ops/type_class.h"
#include "core/optimizer/attention_operands.h"
#include "core/optimizer/fusion.h"

namespace tenon {
namespace {

// The arguments of tenon.Attention.
struct Attention {
  ValueId query = kOmitted;
  Operand key;
  Operand value;
  Scale scale;
  double softcap = 0;
  ValueId keep = kOmitted;
  float fill = -std::numeric_limits<float>::infinity();
  ValueId bias = kOmitted;
  bool nan_to_zero = false;
};

// A node between the product of Q and K and the Softmax, and which of its inputs is the scores.
struct Link {
  const Node* node;
  int position;
};

// Gives the MatMul from which elementwise nodes lead to `id`, and adds those to `links` in order.
// Some of them can only be refused, which tells the user more than finding nothing.
const Node* FindProduct(const Rewriter& rewriter, ValueId id, std::vector<Link>& links,
                        int& budget) {
  constexpr auto kElementwise = std::to_array<std::string_view>(
      {"Add", "Cast", "Clip", "Div", "Max", "Min", "Mul", "Reshape", "Sub", "Tanh", "Where"});
  const Node* node = rewriter.Maker(id);
  if (node == nullptr || !IsFloatingPoint(rewriter.TypeOf(id)) || --budget < 0) return nullptr;
  if (node->op_type == "MatMul") return node;
  if (std::ranges::count(kElementwise, node->op_type) == 0) return nullptr;
  for (int i = 0; i < std::ssize(node->inputs); ++i) {
    if (const Node* product = FindProduct(rewriter, node->inputs[i], links, budget)) {
      links.push_back({node, i});
      return product;
    }
  }
  return nullptr;
}

// Each of these reads a part of the pattern into `attention`, and returns an objection or nothing.

std::string_view ReadWhere(Rewriter& rewriter, const Link& link, Attention& attention) {
  const std::optional<double> fill = rewriter.Scalar(link.node->inputs[3 - link.position], 4);
  if (!fill) return "masked scores are not replaced by one constant";
  if (attention.keep != kOmitted) return "scores are replaced twice";
  attention.fill = static_cast<float>(*fill);
  attention.keep = link.node->inputs[0];
  if (link.position == 2) {
    const Node* negation = rewriter.Maker(attention.keep, "Not");
    attention.keep =
        negation != nullptr ? negation->inputs[0] : rewriter.Emit("Not", {attention.keep});
  }
  // The operator adds its bias to the replaced scores too.
  if (attention.bias != kOmitted) {
    const DataType type = rewriter.TypeOf(attention.bias);
    attention.bias = rewriter.Emit(
        "Where", {attention.keep, attention.bias, rewriter.AddScalar(type, 0)}, {}, type);
  }
  return "";
}

std::string_view ReadAdd(Rewriter& rewriter, const Link& link, Attention& attention) {
  const ValueId bias = link.node->inputs[1 - link.position];
  if (rewriter.TypeOf(bias) != rewriter.TypeOf(attention.query)) {
    return "the mask is of another type than the queries";
  }
  attention.bias = attention.bias == kOmitted ? bias : rewriter.Emit("Add", {attention.bias, bias});
  return "";
}

std::string ReadScores(Rewriter& rewriter, const std::vector<Link>& links, Attention& attention) {
  std::optional<Scale> cap;  // The factors after a Tanh.
  for (const Link& link : links) {
    const std::string& op = link.node->op_type;
    const bool masked = attention.keep != kOmitted || attention.bias != kOmitted;
    std::string_view objection;
    if (op == "Where") {
      objection = ReadWhere(rewriter, link, attention);
    } else if (op == "Add") {
      objection = ReadAdd(rewriter, link, attention);
    } else if (op == "Tanh" && !masked && !cap) {
      cap.emplace();
    } else if (op != "Cast" &&
               (masked ||
                !(cap ? *cap : attention.scale).Absorb(rewriter, *link.node, link.position))) {
      return absl::StrCat("the scores pass through a ", op, " that is no scale, cap or mask");
    }
    if (!objection.empty()) return std::string(objection);
  }
  if (cap) {
    if (!cap->computed.empty() || cap->constant < 0) return "the cap is no positive constant";
    attention.softcap = cap->constant;
    attention.scale.constant *= cap->constant;
  }
  return "";
}

// Gives the Softmax from which `id` comes by Casts, and by replacing NaN with zero.
const Node* FindSoftmax(const Rewriter& rewriter, ValueId id, Attention& attention,
                        std::vector<ValueId>& passed, bool& shared) {
  constexpr size_t kMostSteps = 4;
  int64_t own_reads = 1;
  while (passed.size() < kMostSteps) {
    const Node* node = rewriter.Maker(id);
    if (node == nullptr) break;
    passed.push_back(id);
    shared |= rewriter.ElementReads(id) > own_reads;
    if (node->op_type == "Softmax") return node;
    if (node->op_type == "Cast") {
      id = node->inputs[0];
      own_reads = 1;
    } else if (node->op_type == "Where" && rewriter.Scalar(node->inputs[1], 4) == 0 &&
               InputOf(rewriter.Maker(node->inputs[0], "IsNaN"), 0) == node->inputs[2]) {
      attention.nan_to_zero = true;
      id = node->inputs[2];
      own_reads = 2;
    } else {
      break;
    }
  }
  return nullptr;
}

// `passed` are the values from `softmax` to `last`.
std::string ReadDecomposed(Rewriter& rewriter, const Node& softmax, const Node& last,
                           std::vector<ValueId> passed, Attention& attention) {
  std::vector<Link> links;
  int budget = 64;
  const Node* product = FindProduct(rewriter, softmax.inputs[0], links, budget);
  if (product == nullptr) return "no MatMul of queries and keys leads to the Softmax";
  for (const Link& link : links) passed.push_back(link.node->inputs[link.position]);
  passed.push_back(softmax.inputs[0]);
  const DataType type = rewriter.TypeOf(last.outputs[0]);
  for (const ValueId id : passed) {
    if (rewriter.TypeOf(product->inputs[0]) != type ||
        (rewriter.TypeOf(id) != type && rewriter.TypeOf(id) != DataType::kFloat32)) {
      return "the queries, the scores and the values differ in type";
    }
  }
  if (std::ranges::any_of(std::span(passed).last(links.size() + 1),
                          [&](ValueId id) { return rewriter.ElementReads(id) > 1; })) {
    return "something else reads the scores";
  }

  attention.query = product->inputs[0];
  if (const ValueId unscaled = attention.scale.Undo(rewriter, attention.query);
      unscaled != kOmitted) {
    attention.query = unscaled;
  }
  attention.key = TraceOperand(rewriter, product->inputs[1], {0, 1, 3, 2}, &attention.scale);
  if (!attention.key.transposed) return "the keys are not transposed as a tensor of four axes";
  const int64_t axis = NodeReader(softmax).Int("axis", softmax.opset < 13 ? 1 : -1);
  if (axis != -1 && axis != 3) return "the Softmax is not over the last axis";
  attention.value = TraceOperand(rewriter, last.inputs[1], kUsualAxes, nullptr);
  return ReadScores(rewriter, links, attention);
}

// The Transpose that alone reads `id`, if it leaves each head's elements together.
const Node* TransposeAfter(const Rewriter& rewriter, ValueId id) {
  const std::vector<const Node*> readers = rewriter.Readers(id);
  if (rewriter.ElementReads(id) > 1 || readers.empty() || readers[0]->op_type != "Transpose") {
    return nullptr;
  }
  const Dims permutation = PermutationOf(readers[0]);
  return permutation.size() == 4 && permutation[3] == 3 ? readers[0] : nullptr;
}

// Emits the step that makes the result of `last`.
void Replace(Rewriter& rewriter, const Node& last, Attention attention,
             const std::optional<Cache>& cache) {
  Operand& key = attention.key;
  Operand& value = attention.value;
  ValueId query = attention.scale.ApplyComputedFactors(rewriter, attention.query);
  const bool one_layout = key.axes == value.axes && key.axes[3] == 3;
  for (Operand* operand : {&key, &value}) {
    for (Operand::Check& check : operand->checks) {
      check.assumptions[0].value = query;
      query = rewriter.Guard(check.purpose, check.assumptions);
    }
    if (one_layout || operand->axes == kUsualAxes) continue;
    const std::vector permutation(operand->axes.begin(), operand->axes.end());
    operand->value = rewriter.Emit("Transpose", {operand->value}, {{"perm", permutation}});
    operand->axes = kUsualAxes;
  }

  Node fused =
      MakeNode("tenon.Attention", {query, key.value, value.value, attention.bias, attention.keep},
               {{"scale", static_cast<float>(attention.scale.constant)},
                {"softcap", static_cast<float>(attention.softcap)},
                {"fill", attention.fill},
                {"nan_to_zero", int64_t{attention.nan_to_zero}},
                {"kv_axes", std::vector(key.axes.begin(), key.axes.end() - 1)}});
  const Node* transpose = TransposeAfter(rewriter, last.outputs[0]);
  if (transpose != nullptr) {
    std::vector<int64_t> output_axes(3);
    for (int i = 0; i < 3; ++i) output_axes[PermutationOf(transpose)[i]] = i;
    fused.attributes["output_axes"] = std::move(output_axes);
  }
  rewriter.Note("attention");
  if (key.repeated || value.repeated) rewriter.Note("repeated heads");
  if (cache) rewriter.Note("KV cache");
  if (cache && cache->beams != kOmitted) rewriter.Note("beam reordering");

  fused.outputs = {rewriter.Retire(transpose != nullptr ? *transpose : last)};
  if (cache) {
    std::ranges::copy(cache->fresh, fused.inputs.begin() + 1);
    fused.inputs.insert(fused.inputs.end(), {cache->pasts[0], cache->pasts[1], cache->beams});
    fused.outputs.push_back(rewriter.TakeOverOutput(key.value));
    fused.outputs.push_back(rewriter.TakeOverOutput(value.value));
  }
  rewriter.Emit(std::move(fused));
}

// Empty if tenon.Attention can do the same.
std::string_view ObjectionToOnnxAttention(const Rewriter& rewriter, const Node& node) {
  NodeReader attributes(node);
  if (attributes.Flag("is_causal", false) || attributes.Int("left_window_size", -1) >= 0 ||
      attributes.Int("right_window_size", -1) >= 0 || attributes.has_input(6)) {
    return "the Attention node masks by position";
  }
  if (std::ranges::count(node.outputs, kOmitted) + 1 < std::ssize(node.outputs)) {
    return "the Attention node has further outputs";
  }
  const DataType type = rewriter.TypeOf(node.inputs[0]);
  const DataType mask = attributes.has_input(3) ? rewriter.TypeOf(node.inputs[3]) : type;
  if (rewriter.TypeOf(node.inputs[2]) != type || (mask != type && mask != DataType::kBool)) {
    return "the inputs of the Attention node differ in type";
  }
  return attributes.Float("softcap", 0) < 0 ? "the cap is no positive constant" : "";
}

}  // namespace

void RecognizeAttention(Rewriter& rewriter, Node& node) {
  if (node.op_type != "MatMul") return;
  Attention attention;
  std::vector<ValueId> passed;
  bool shared = false;
  const Node* softmax = FindSoftmax(rewriter, node.inputs[0], attention, passed, shared);
  if (softmax == nullptr) return;
  const std::string objection = shared
                                    ? "something else reads the probabilities"
                                    : ReadDecomposed(rewriter, *softmax, node, passed, attention);
  if (!objection.empty()) return rewriter.Note("attention", objection);
  Replace(rewriter, node, attention, MatchCache(rewriter, attention.key, attention.value));
}

void ExtendOnnxAttention(Rewriter& rewriter, Node& node) {
  NodeReader attributes(node);
  if (node.op_type != "Attention" || attributes.has_input(4) ||
      node.attributes.contains("q_num_heads")) {
    return;
  }
  Attention attention = {.query = node.inputs[0],
                         .key = TraceOperand(rewriter, node.inputs[1], kUsualAxes, nullptr),
                         .value = TraceOperand(rewriter, node.inputs[2], kUsualAxes, nullptr),
                         .softcap = attributes.Float("softcap", 0),
                         .nan_to_zero = true};
  const std::optional<Cache> cache = MatchCache(rewriter, attention.key, attention.value);
  if (!cache && !attention.key.repeated) return;
  if (const std::string_view objection = ObjectionToOnnxAttention(rewriter, node);
      !objection.empty()) {
    return rewriter.Note(cache ? "KV cache" : "repeated heads", objection);
  }

  if (const std::optional<float> scale = attributes.Find<float>("scale")) {
    attention.scale.constant = *scale;
  } else {
    constexpr DataType kFloat = DataType::kFloat32;
    ValueId size =
        rewriter.Emit("Shape", {attention.query}, {{"start", int64_t{-1}}}, DataType::kInt64);
    size = rewriter.Emit("Cast", {size}, {{"to", static_cast<int64_t>(kFloat)}}, kFloat);
    attention.scale.computed = {{rewriter.Emit("Sqrt", {size}), /*divides=*/true, /*rank=*/1}};
  }
  if (const ValueId mask = InputOf(&node, 3); mask != kOmitted) {
    (rewriter.TypeOf(mask) == DataType::kBool ? attention.keep : attention.bias) = mask;
    // ONNX pads a short mask, where ours would broadcast it.
    attention.key.checks.push_back(
        {"whole mask", {{kOmitted, "*"}, {node.inputs[1], "*,T,D"}, {mask, "*,T"}}});
  }
  Replace(rewriter, node, attention, cache);
}

}  // namespace tenon
