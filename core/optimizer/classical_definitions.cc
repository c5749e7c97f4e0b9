// The operators of ai.onnx.ml. Where their specification is silent, they do as ONNX Runtime does.
#include <algorithm>
#include <numeric>
#include <set>
#include <string>

#include "absl/strings/substitute.h"
#include "core/ops/classical.h"
#include "core/ops/type_class.h"
#include "core/optimizer/lowering.h"

namespace tenon {
namespace {

using absl::StrCat;
using absl::Substitute;

// The first of these attributes that the node has, a list or a tensor.
ConstantPtr Listed(Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (ConstantPtr constant = call.FindConstant(name); constant && constant->size() > 0) {
      return constant;
    }
  }
  call.Fail(InvalidModel("attribute \"", *names.begin(), "\" is missing or empty"));
  return Constant::Of<int64_t>({1}, {0});
}

std::string Floats(Call& call, std::string_view name, float fallback) {
  std::vector<float> values = call.List<float>(name);
  if (values.empty()) values = {fallback};
  return call.Supply(Constant::Of({std::ssize(values)}, values));
}

// Makes `rows`, a matrix of that type, of x0, which may be one row.
std::string Rows(DataType type = DataType::kFloat32) {
  return StrCat(IntsConstant("matrix", {1, 1}), "converted = Cast<to = ", static_cast<int>(type),
                ">(x0) rows = Expand(converted, matrix) ");
}

// The attribute `name`, as the transpose of a matrix of `rows` rows.
std::string Columns(Call& call, std::string_view name, int64_t rows) {
  const ConstantPtr flat = Listed(call, {name});
  if (rows < 1 || flat->size() % rows != 0) {
    call.Fail(InvalidModel("the ", flat->size(), " ", name, " do not make ", rows, " rows"));
  }
  return StrCat(IntsConstant("sizes", {rows, -1}), "stored = Reshape(", call.Supply(flat),
                ", sizes) columns = Transpose(stored) ");
}

enum class Transform { kNone, kSoftmax, kLogistic, kSoftmaxOfNonZero, kProbit };

Transform TransformOf(Call& call) {
  using enum Transform;
  return call.Choice<Transform>("post_transform", "NONE",
                                {{"NONE", kNone},
                                 {"SOFTMAX", kSoftmax},
                                 {"LOGISTIC", kLogistic},
                                 {"SOFTMAX_ZERO", kSoftmaxOfNonZero},
                                 {"PROBIT", kProbit}});
}

// Makes `result` of `scores`.
std::string Apply(Transform transform, std::string_view result) {
  const auto number = [](std::string_view name, float value) {
    return FloatLike(name, value, "scores");
  };
  switch (transform) {
    case Transform::kNone:
      return StrCat(result, " = Identity(scores) ");
    case Transform::kSoftmax:
      return StrCat(result, " = Softmax(scores) ");
    case Transform::kLogistic:
      return StrCat(result, " = Sigmoid(scores) ");
    case Transform::kSoftmaxOfNonZero:
      return StrCat(number("tiny", 1e-7F), number("none", 0), number("lowest", -INFINITY), R"(
          size = Abs(scores) counts = Greater(size, tiny) kept = Where(counts, scores, lowest)
          shares = Softmax(kept) )",
                    result, " = Where(counts, shares, none) ");
    case Transform::kProbit:
      // By Winitzki's approximation of the inverse error function, which has the constant a.
      return StrCat(number("unit", 1), number("two", 2), number("a", 0.147F),
                    number("start", 2 / (3.14159265F * 0.147F)), R"(
          twice = Mul(scores, two) t = Sub(twice, unit) t2 = Mul(t, t) rest = Sub(unit, t2)
          log = Log(rest) half = Div(log, two) v = Add(start, half) v2 = Mul(v, v) w = Div(log, a)
          gap = Sub(v2, w) root = Sqrt(gap) square = Sub(root, v) doubled = Mul(square, two)
          size = Sqrt(doubled) sign = Sign(t) )",
                    result, " = Mul(size, sign) ");
  }
  __builtin_unreachable();
}

ConstantPtr LabelsOf(Call& call) {
  return Listed(call, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
}

constexpr char kOpposed[] = "against = Neg(raw) scores = Concat<axis = 1>(against, raw) ";
constexpr char kAsTheyAre[] = "scores = Identity(raw) ";

// Makes y0 and y1 of `scores`.
std::string Classify(Call& call) {
  return StrCat("best = ArgMax<axis = 1, keepdims = 0>(scores) y0 = Gather(",
                call.Supply(LabelsOf(call)), ", best) ", Apply(TransformOf(call), "y1"));
}

std::string Linear(Call& call, int64_t targets) {
  return StrCat(Rows(), Columns(call, "coefficients", targets),
                "product = MatMul(rows, columns) raw = Add(product, ",
                Floats(call, "intercepts", 0), ") ");
}

std::string DefineLinearRegressor(Call& call) {
  return StrCat(Linear(call, call.Int("targets", 1)), kAsTheyAre, Apply(TransformOf(call), "y0"));
}

std::string DefineLinearClassifier(Call& call) {
  const int64_t labels = LabelsOf(call)->size();
  const int64_t given = std::ssize(call.List<float>("intercepts"));
  return StrCat(Linear(call, given > 0 ? given : labels),
                given == 1 && labels == 2 ? kOpposed : kAsTheyAre, Classify(call));
}

// Makes `raw`, in float.
std::string Forest(Call& call, int64_t targets) {
  const DataType type =
      call.type(0).element == DataType::kFloat32 ? DataType::kFloat32 : DataType::kFloat64;
  std::vector<double> base = ReadReals(call, "base_values");
  if (base.empty()) base.push_back(0);
  if (targets == 1 && base.size() == 2) base.erase(base.begin());
  return StrCat(Rows(type),
                Substitute(R"(
      sums = tenon.Trees<targets = $0, inherit = 1>(rows) base = CastLike($1, rows)
      based = Add(sums, base) raw = Cast<to = 1>(based) )",
                           targets, call.Supply(Constant::Of({std::ssize(base)}, base))));
}

std::string DefineTreeEnsembleRegressor(Call& call) {
  return StrCat(Forest(call, call.Int("n_targets", 1)), kAsTheyAre, Apply(TransformOf(call), "y0"));
}

std::string DefineTreeEnsembleClassifier(Call& call) {
  const int64_t labels = LabelsOf(call)->size();
  const std::vector<int64_t> scored = call.List<int64_t>("class_ids");
  if (labels != 2 || std::set(scored.begin(), scored.end()).size() != 1) {
    return StrCat(Forest(call, labels), kAsTheyAre, Classify(call));
  }
  // One score serves two classes: a probability, or a margin.
  const bool is_probability =
      TransformOf(call) == Transform::kNone &&
      std::ranges::all_of(ReadReals(call, "class_weights"), [](double w) { return w >= 0; });
  return StrCat(
      Forest(call, 1), FloatConstant("whole", 1),
      is_probability ? "other = Sub(whole, raw) scores = Concat<axis = 1>(other, raw) " : kOpposed,
      Classify(call));
}

std::string DefineTreeEnsemble(Call& call) {
  const int64_t transform = call.Int("post_transform", 0);
  if (transform < 0 || transform > static_cast<int>(Transform::kProbit)) {
    call.Fail(InvalidModel("there is no post_transform ", transform));
    return "";
  }
  const bool wide = call.type(0).element == DataType::kFloat64;
  return StrCat(Rows(wide ? DataType::kFloat64 : DataType::kFloat32),
                "scores = tenon.Trees<inherit = 1, targets = ", call.Int("n_targets", 1),
                ">(rows) ", Apply(static_cast<Transform>(transform), "result"),
                "y0 = CastLike(result, x0)");
}

// Makes `similarity`, of each row to each of `count` vectors in the attribute `name`.
std::string Similarity(Call& call, std::string_view name, int64_t count) {
  std::vector<float> parameters = call.List<float>("kernel_params");
  parameters.resize(3);
  constexpr std::string_view kShifted =
      "dots = MatMul(rows, columns) scaled = Mul(dots, gamma) shifted = Add(scaled, shift) ";
  // Distances are taken about the vectors' mean, where less cancels.
  constexpr std::string_view kRadial = R"(
      first = Constant<value_ints = [0]>() last = Constant<value_ints = [1]>()
      mean = ReduceMean(stored, first) near = Sub(rows, mean) centred = Sub(stored, mean)
      turned = Transpose(centred) dots = MatMul(near, turned) mine = ReduceSumSquare(near, last)
      theirs = ReduceSumSquare(turned, first) both = Add(mine, theirs) cross = Add(dots, dots)
      closeness = Sub(cross, both) exponent = Mul(closeness, gamma) similarity = Exp(exponent) )";
  return StrCat(
      Rows(), Columns(call, name, count), FloatConstant("gamma", parameters[0]),
      FloatConstant("shift", parameters[1]), FloatConstant("degree", parameters[2]),
      call.Choice<std::string>("kernel_type", "LINEAR",
                               {{"LINEAR", "similarity = MatMul(rows, columns) "},
                                {"POLY", StrCat(kShifted, "similarity = Pow(shifted, degree) ")},
                                {"SIGMOID", StrCat(kShifted, "similarity = Tanh(shifted) ")},
                                {"RBF", std::string(kRadial)}}));
}

std::string DefineSvmRegressor(Call& call) {
  const int64_t count = call.Int("n_supports", 0);
  std::string text =
      count > 0
          ? StrCat(Similarity(call, "support_vectors", count), IntsConstant("column", {-1, 1}),
                   "weights = Reshape(", call.Supply(Listed(call, {"coefficients"})),
                   ", column) sums = MatMul(similarity, weights) ")
          : StrCat(Rows(), Columns(call, "coefficients", 1), "sums = MatMul(rows, columns) ");
  absl::StrAppend(&text, "raw = Add(sums, ", Floats(call, "rho", 0), ") ");
  const std::string sign =
      StrCat(FloatConstant("zero", 0), FloatConstant("in", 1), FloatConstant("out", -1),
             "inside = Greater(raw, zero) scores = Where(inside, in, out) ");
  return StrCat(text, call.Flag("one_class", false) ? sign : kAsTheyAre,
                Apply(TransformOf(call), "y0"));
}

std::string DefineSvmClassifier(Call& call) {
  const ConstantPtr labels = LabelsOf(call);
  int64_t vectors = 0;
  for (const int64_t count : call.List<int64_t>("vectors_per_class")) {
    vectors += std::clamp<int64_t>(count, 0, INT32_MAX);
  }
  if (vectors == 0) {
    return StrCat(Similarity(call, "coefficients", labels->size()), "scores = Add(similarity, ",
                  Floats(call, "rho", 0), ") ", Classify(call));
  }
  if (std::ssize(call.List<int64_t>("vectors_per_class")) != labels->size()) {
    call.Fail(InvalidModel("vectors_per_class must have an entry for each label"));
  }
  const bool one_margin = labels->size() == 2 && call.List<float>("prob_a").empty();
  return StrCat(Similarity(call, "support_vectors", vectors),
                "best, raw = tenon.Duels<inherit = 1>(similarity) y0 = Gather(",
                call.Supply(labels), ", best) ", one_margin ? kOpposed : kAsTheyAre,
                Apply(TransformOf(call), "y1"));
}

std::string DefineScaler(Call& call) {
  return Substitute("x = Cast<to = 1>(x0) shifted = Sub(x, $0) y0 = Mul(shifted, $1)",
                    Floats(call, "offset", 0), Floats(call, "scale", 1));
}

std::string DefineNormalizer(Call& call) {
  return StrCat(IntsConstant("last", {-1}), FloatConstant("zero", 0),
                Substitute(R"(
      x = Cast<to = 1>(x0) norm = Reduce$0(x, last) is_zero = Equal(norm, zero) unit = Div(x, norm)
      y0 = Where(is_zero, x, unit))",
                           call.Choice<std::string_view>(
                               "norm", "MAX", {{"MAX", "Max"}, {"L1", "L1"}, {"L2", "L2"}})));
}

std::string DefineImputer(Call& call) {
  const bool real = IsFloatingPoint(call.type(0).element);
  const float replaced = call.Float("replaced_value_float", 0);
  return StrCat(real ? FloatConstant("given", replaced)
                     : IntConstant("given", call.Int("replaced_value_int64", 0)),
                real && std::isnan(replaced)
                    ? "missing = IsNaN(x0) "
                    : "mark = CastLike(given, x0) missing = Equal(x0, mark) ",
                "fill = CastLike(",
                call.Supply(Listed(call, {real ? "imputed_value_floats" : "imputed_value_int64s"})),
                ", x0) y0 = Where(missing, fill, x0)");
}

// Each input is cut or padded to its stated width.
std::string DefineFeatureVectorizer(Call& call) {
  const std::vector<int64_t> widths = call.List<int64_t>("inputdimensions");
  if (std::ssize(widths) != call.input_count()) {
    call.Fail(InvalidModel("inputdimensions must have an entry for each input"));
  }
  std::string text = StrCat(IntsConstant("matrix", {1, 1}), IntsConstant("none", {0, 0, 0}));
  for (int i = 0; i < std::ssize(widths); ++i) {
    absl::StrAppend(&text, IntsConstant(StrCat("width", i), {widths[i]}),
                    Substitute(R"(
        real$0 = Cast<to = 1>(x$0) rows$0 = Expand(real$0, matrix) flat$0 = Flatten(rows$0)
        has$0 = Shape<start = 1>(flat$0) more$0 = Sub(width$0, has$0)
        pads$0 = Concat<axis = 0>(none, more$0) part$0 = Pad(flat$0, pads$0) )",
                               i));
  }
  return StrCat(text, "y0 = Concat<axis = 1>(", Names("part", 0, std::ssize(widths)), ")");
}

std::string DefineBinarizer(Call& call) {
  return StrCat(FloatConstant("threshold", call.Float("threshold", 0)), R"(
      limit = Cast<to = 11>(threshold) x = Cast<to = 11>(x0) above = Greater(x, limit)
      y0 = CastLike(above, x0))");
}

// A vector gives one row.
std::string DefineArrayFeatureExtractor(Call& /*call*/) {
  return StrCat(IntsConstant("flat", {-1}), IntsConstant("row", {1, 1}), R"(
      indices = Reshape(x1, flat) picked = Gather<axis = -1>(x0, indices) y0 = Expand(picked, row))");
}

// The default goes last, where the position -1 finds it.
std::string Translate(Call& call, const ConstantPtr& keys, const ConstantPtr& values) {
  if (keys->size() != values->size()) {
    call.Fail(InvalidModel("it has ", keys->size(), " keys but ", values->size(), " values"));
  }
  ConstantPtr fallback = call.FindConstant("default_tensor");
  if (fallback == nullptr && values->type() == DataType::kString) {
    fallback = ConstantOfStrings({}, {call.String("default_string", "_Unused")});
  } else if (fallback == nullptr) {
    fallback = IsFloatingPoint(values->type())
                   ? Constant::Of<float>({}, {call.Float("default_float", -0.0F)})
                   : Constant::Of<int64_t>({}, {call.Int("default_int64", -1)});
  }
  return StrCat(IntsConstant("flat", {-1}),
                Substitute(R"(
      places = tenon.Lookup(x0, $0) known = Reshape($1, flat) alike = CastLike($2, known)
      other = Reshape(alike, flat) table = Concat<axis = 0>(known, other) y0 = Gather(table, places))",
                           call.Supply(keys), call.Supply(values), call.Supply(fallback)));
}

// Between strings and integers, whichever way the input's type says.
std::string Categorize(Call& call, const ConstantPtr& names, const ConstantPtr& numbers) {
  return call.type(0).element == DataType::kString ? Translate(call, names, numbers)
                                                   : Translate(call, numbers, names);
}

std::string DefineCategoryMapper(Call& call) {
  return Categorize(call, Listed(call, {"cats_strings"}), Listed(call, {"cats_int64s"}));
}

ConstantPtr Counting(int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return Constant::Of({count}, numbers);
}

std::string DefineLabelEncoder(Call& call) {
  if (const ConstantPtr names = call.FindConstant("classes_strings")) {
    return Categorize(call, names, Counting(names->size()));
  }
  return Translate(
      call, Listed(call, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
      Listed(call, {"values_tensor", "values_strings", "values_int64s", "values_floats"}));
}

std::string DefineOneHotEncoder(Call& call) {
  const ConstantPtr categories = Listed(call, {"cats_int64s", "cats_strings"});
  return StrCat(IntsConstant("last", {-1}),
                Substitute(R"(
      x = CastLike(x0, $0) places = tenon.Lookup<must_find = $1>(x, $0)
      column = Unsqueeze(places, last) hot = Equal(column, $2) y0 = Cast<to = 1>(hot))",
                           call.Supply(categories), call.Flag("zeros", true) ? 0 : 1,
                           call.Supply(Counting(categories->size()))));
}

// Puts `values` at `places` in a row of `fill`. Those at -1 fall in a spare place, and are dropped.
std::string Spread(int64_t width) {
  return StrCat(IntsConstant("spare", {width + 1}), IntsConstant("zero", {0}),
                IntsConstant("width", {width}), R"(
      blank = Expand(fill, spare) filled = ScatterElements(blank, places, values)
      row = Slice(filled, zero, width) y0 = Unsqueeze(row, zero))");
}

std::string DefineDictVectorizer(Call& call) {
  const ConstantPtr vocabulary = Listed(call, {"string_vocabulary", "int64_vocabulary"});
  const ConstantPtr nothing = call.type(0).element == DataType::kString
                                  ? ConstantOfStrings({}, {""})
                                  : Constant::Of<float>({}, {0});
  return StrCat(Substitute(R"(
      keys, values = tenon.MapEntries(x0) places = tenon.Lookup(keys, $0) fill = CastLike($1, values) )",
                           call.Supply(vocabulary), call.Supply(nothing)),
                Spread(vocabulary->size()));
}

std::string DefineCastMap(Call& call) {
  const std::string entries =
      Substitute("keys, given = tenon.MapEntries(x0) values = Cast<to = $0>(given) ",
                 call.Choice<int>("cast_to", "TO_FLOAT",
                                  {{"TO_FLOAT", 1}, {"TO_INT64", 7}, {"TO_STRING", 8}}));
  if (call.Choice<bool>("map_form", "DENSE", {{"DENSE", true}, {"SPARSE", false}})) {
    return StrCat(entries, IntsConstant("zero", {0}), R"(
        count = Shape(keys) sorted, order = TopK<largest = 0>(keys, count)
        row = Gather(values, order) y0 = Unsqueeze(row, zero))");
  }
  const int64_t width = std::clamp<int64_t>(call.Int("max_map", 1), 0, kMaxTensorBytes);
  return StrCat(
      entries, IntConstant("nought", 0), IntConstant("before", -1), IntConstant("after", width),
      "fill = CastLike(nought, values) places = Clip(keys, before, after) ", Spread(width));
}

std::string DefineZipMap(Call& call) {
  return StrCat(Rows(), "y0 = tenon.MapsOfRows(rows, ", call.Supply(LabelsOf(call)), ")");
}

}  // namespace

std::span<const Definition> ClassicalDefinitions() {
  static constexpr Definition kRows[] = {
      {"ai.onnx.ml.ArrayFeatureExtractor", {2, 2}, {1, 1}, DefineArrayFeatureExtractor},
      {"ai.onnx.ml.Binarizer", {1, 1}, {1, 1}, DefineBinarizer},
      {"ai.onnx.ml.CastMap", {1, 1}, {1, 1}, DefineCastMap},
      {"ai.onnx.ml.CategoryMapper", {1, 1}, {1, 1}, DefineCategoryMapper},
      {"ai.onnx.ml.DictVectorizer", {1, 1}, {1, 1}, DefineDictVectorizer},
      {"ai.onnx.ml.FeatureVectorizer", {1, kVariadic}, {1, 1}, DefineFeatureVectorizer},
      {"ai.onnx.ml.Imputer", {1, 1}, {1, 1}, DefineImputer},
      {"ai.onnx.ml.LabelEncoder", {1, 1}, {1, 1}, DefineLabelEncoder},
      {"ai.onnx.ml.LinearClassifier", {1, 1}, {1, 2}, DefineLinearClassifier},
      {"ai.onnx.ml.LinearRegressor", {1, 1}, {1, 1}, DefineLinearRegressor},
      {"ai.onnx.ml.Normalizer", {1, 1}, {1, 1}, DefineNormalizer},
      {"ai.onnx.ml.OneHotEncoder", {1, 1}, {1, 1}, DefineOneHotEncoder},
      {"ai.onnx.ml.SVMClassifier", {1, 1}, {1, 2}, DefineSvmClassifier},
      {"ai.onnx.ml.SVMRegressor", {1, 1}, {1, 1}, DefineSvmRegressor},
      {"ai.onnx.ml.Scaler", {1, 1}, {1, 1}, DefineScaler},
      {"ai.onnx.ml.TreeEnsemble", {1, 1}, {1, 1}, DefineTreeEnsemble},
      {"ai.onnx.ml.TreeEnsembleClassifier", {1, 1}, {1, 2}, DefineTreeEnsembleClassifier},
      {"ai.onnx.ml.TreeEnsembleRegressor", {1, 1}, {1, 1}, DefineTreeEnsembleRegressor},
      {"ai.onnx.ml.ZipMap", {1, 1}, {1, 1}, DefineZipMap},
  };
  return kRows;
}

}  // namespace tenon
