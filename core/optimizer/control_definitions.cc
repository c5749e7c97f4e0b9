// Operators that have graphs as attributes.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/substitute.h"
#include "core/optimizer/lowering.h"

namespace tenon {
namespace {

using absl::StrAppend;
using absl::StrCat;
using absl::SubstituteAndAppend;

// With a comma in front, unless there are none.
std::string More(std::string_view stem, int64_t begin, int64_t end) {
  return begin < end ? StrCat(", ", Names(stem, begin, end)) : "";
}

void RequireGraph(Call& call, std::string_view name) {
  if (call.FindGraph(name) == nullptr)
    call.Fail(InvalidModel("attribute \"", name, "\" is missing"));
}

std::vector<int64_t> OneForEach(Call& call, std::string_view name, int64_t count) {
  std::vector<int64_t> list =
      call.Find<std::vector<int64_t>>(name).value_or(std::vector<int64_t>(count));
  if (std::ssize(list) != count) call.Fail(InvalidModel(name, " must have ", count, " entries"));
  list.resize(count);
  return list;
}

// Opset 8 has a batch axis in front of everything, and so is a Scan of later ones.
std::string DefineBatchedScan(Call& call) {
  if (call.has_input(0)) call.Fail(NotImplemented("sequence_lens is not supported"));
  const int inputs = call.input_count();
  return absl::Substitute(
      "$0 = Scan<num_scan_inputs = $1, body = batch ($2) => ($3) { $3 = Scan<inherit = 1>($2) "
      "}>($4)",
      Names("y", 0, call.output_count()), inputs - 1, Names("a", 1, inputs),
      Names("b", 0, call.output_count()), Names("x", 1, inputs));
}

std::string DefineScan(Call& call) {
  RequireGraph(call, "body");
  if (call.opset() < 9) return DefineBatchedScan(call);
  const int inputs = call.input_count();
  const int outputs = call.output_count();
  const auto scanned = call.Require<int64_t>("num_scan_inputs");
  if (scanned < 1 || scanned > inputs || inputs - scanned > outputs) {
    call.Fail(InvalidModel("num_scan_inputs is ", scanned, ", which does not suit ", inputs,
                           " inputs and ", outputs, " outputs"));
    return "";
  }
  const int64_t states = inputs - scanned;
  const auto axes = OneForEach(call, "scan_input_axes", scanned);
  const auto backwards = OneForEach(
      call, call.Find<std::vector<int64_t>>("directions") ? "directions" : "scan_input_directions",
      scanned);
  const auto output_axes = OneForEach(call, "scan_output_axes", outputs - states);
  const auto prepends = OneForEach(call, "scan_output_directions", outputs - states);

  std::string before =
      StrCat(IntConstant("one", 1), IntConstant("axis", axes[0]), IntsConstant("zero", {0}),
             IntsConstant("back", {-1}), IntsConstant("far", {-INT64_MAX}), "shape = Shape(x",
             states, ") trips = Gather(shape, axis) last = Sub(trips, one)\n");
  std::string step = "go_on = Identity(go) mirrored = Sub(last, i)\n";
  for (int64_t k = 0; k < scanned; ++k) {
    SubstituteAndAppend(&step, "a$0 = Gather<axis = $1>(x$0, $2)\n", states + k, axes[k],
                        backwards[k] != 0 ? "mirrored" : "i");
  }
  SubstituteAndAppend(&step, "$0 = tenon.Call<graph = \"body\">($1)\n", Names("b", 0, outputs),
                      Names("a", 0, inputs));
  std::string after;
  for (int64_t k = 0; k < outputs; ++k) {
    const bool reverses = k >= states && prepends[k - states] != 0;
    SubstituteAndAppend(
        &after, reverses ? "r$0 = Slice(c$0, back, far, zero, back)\n" : "r$0 = Identity(c$0)\n",
        k);
    SubstituteAndAppend(
        &after, k < states ? "y$0 = Identity(r$0)\n" : "y$0 = tenon.MoveFirstAxis<to = $1>(r$0)\n",
        k, k < states ? 0 : output_axes[k - states]);
  }
  return absl::Substitute(
      "$0 $1 = Loop<body = step (i, go$2) => (go_on$3) { $4 }>(trips, \"\"$5) $6", before,
      Names("c", 0, outputs), More("a", 0, states), More("b", 0, outputs), step,
      More("x", 0, states), after);
}

std::string DefineSequenceMap(Call& call) {
  RequireGraph(call, "body");
  const int outputs = call.output_count();
  std::string before = "trips = SequenceLength(x0)\n";
  std::string step = "go_on = Identity(go)\n";
  for (int k = 0; k < call.input_count(); ++k) {
    SubstituteAndAppend(
        &step, call.type(k).sequence ? "a$0 = SequenceAt(x$0, i)\n" : "a$0 = Identity(x$0)\n", k);
  }
  SubstituteAndAppend(&step, "$0 = tenon.Call<graph = \"body\">($1)\n", Names("b", 0, outputs),
                      Names("a", 0, call.input_count()));
  const Graph* const body = call.FindGraph("body");
  for (int k = 0;
       body != nullptr && k < std::min<int64_t>(outputs, std::ssize(body->declared_outputs)); ++k) {
    SubstituteAndAppend(&before, "e$0 = SequenceEmpty<dtype = $1>()\n", k,
                        static_cast<int>(body->declared_outputs[k]));
    SubstituteAndAppend(&step, "t$0 = SequenceInsert(s$0, b$0)\n", k);
  }
  return absl::Substitute("$0 $1 = Loop<body = step (i, go$2) => (go_on$3) { $4 }>(trips, \"\"$5)",
                          before, Names("y", 0, outputs), More("s", 0, outputs),
                          More("t", 0, outputs), step, More("e", 0, outputs));
}

// The scores are held whole, since the graphs that change them take them so.
std::string DefineFlexAttention(Call& call) {
  const DataType given = call.type(0).element;
  const int64_t precision =
      call.Int("softmax_precision",
               static_cast<int64_t>(given == DataType::kFloat64 ? given : DataType::kFloat32));
  const auto changed = [&](std::string_view graph) {
    return call.FindGraph(graph) != nullptr ? StrCat("tenon.Call<graph = \"", graph, "\">")
                                            : "Identity";
  };
  std::string text = IntsConstant("any", {-1});
  if (const std::optional<float> scale = call.Find<float>("scale")) {
    StrAppend(&text, FloatConstant("scale", *scale));
  } else {
    StrAppend(&text,
              "size = Shape<start = 3>(x0) real = Cast<to = 1>(size) root = Sqrt(real) scale = "
              "Reciprocal(root)\n");
  }
  // The query heads that share keys become more queries of one head.
  SubstituteAndAppend(&text, R"(
      q = Cast<to = $0>(x0) k = Cast<to = $0>(x1) v = Cast<to = $0>(x2) factor = Cast<to = $0>(scale)
      by_query = Shape<end = 3>(q) by_key = Shape<end = 2>(k) depth = Shape<start = 3>(q)
      keys = Shape<start = 2, end = 3>(k)
      grouped = Concat<axis = 0>(by_key, any, depth) grouped_q = Reshape(q, grouped)
      transposed = Transpose<perm = [0, 1, 3, 2]>(k) products = MatMul(grouped_q, transposed)
      apart = Concat<axis = 0>(by_query, any) unscaled = Reshape(products, apart)
      scores = Mul(unscaled, factor) new_scores = $1(scores)
      weights = Softmax(new_scores) new_weights = $2(weights)
      regrouped = Concat<axis = 0>(by_key, any, keys) grouped_weights = Reshape(new_weights, regrouped)
      sums = MatMul(grouped_weights, v) wide = Reshape(sums, apart) y0 = CastLike(wide, x0))",
                      precision, changed("score_mod"), changed("prob_mod"));
  return text;
}

}  // namespace

std::span<const Definition> ControlDefinitions() {
  static constexpr Definition kRows[] = {
      {"Scan", {0, kAnyNumber}, {0, kAnyNumber}, DefineScan},
      {"SequenceMap", {1, kVariadic}, {1, kVariadic}, DefineSequenceMap},
      {"ai.onnx.preview.FlexAttention", {3, 3}, {1, 1}, DefineFlexAttention},
  };
  return kRows;
}

}  // namespace tenon
