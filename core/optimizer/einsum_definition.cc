// Einsum as views, sums and MatMuls, two operands at a time from the left.
#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "core/optimizer/lowering.h"

namespace tenon {
namespace {

using absl::StrCat;
using absl::StrContains;

// A value, and a label for each axis: a letter, a digit for one of size 1, or '.' for the ellipsis.
struct Term {
  std::string value;
  std::string labels;
};

// The distinct letters that `keeps` accepts.
template <typename Keeps>
std::string Letters(std::string_view labels, Keeps keeps) {
  std::string letters;
  for (const char label : labels) {
    if (absl::ascii_isalpha(label) && !StrContains(letters, label) && keeps(label))
      letters += label;
  }
  return letters;
}

class Writer {
 public:
  std::string text;

  // Gives a term these axes, and sums it over its other letters.
  std::string Arrange(const Term& term, const std::string& labels) {
    const std::string summed =
        Letters(term.labels, [&](char c) { return !StrContains(labels, c); });
    std::string view = Add(absl::Substitute(R"(tenon.Relabel<from = "$0", to = "$1$2">($3))",
                                            term.labels, labels, summed, term.value));
    if (summed.empty()) return view;
    std::vector<int> axes(summed.size());
    std::iota(axes.begin(), axes.end(), -std::ssize(axes));
    const std::string list =
        Add(StrCat("Constant<value_ints = [", absl::StrJoin(axes, ","), "]>()"));
    return Add(StrCat("ReduceSum<keepdims = 0>(", view, ", ", list, ")"));
  }

  // One letter each makes the rows, the columns and the depth. The others are broadcast in front.
  Term Multiply(const Term& a, const Term& b, const std::string& needed) {
    const auto only_in = [&](const Term& one, const Term& other) {
      return Letters(one.labels, [&](char c) {
        return StrContains(needed, c) && !StrContains(other.labels, c);
      });
    };
    const auto shared = [&](bool kept) {
      return Letters(a.labels, [&](char c) {
        return StrContains(b.labels, c) && StrContains(needed, c) == kept;
      });
    };
    const auto take_last = [](std::string& letters, char otherwise) {
      if (letters.empty()) return otherwise;
      const char last = letters.back();
      letters.pop_back();
      return last;
    };
    std::string rows = only_in(a, b);
    std::string columns = only_in(b, a);
    std::string depth = shared(false);
    if (depth.empty()) {
      const std::string all = StrCat(".", shared(true), rows, columns);
      const std::string left = Arrange(a, all);
      return {Add(StrCat("Mul(", left, ", ", Arrange(b, all), ")")), all};
    }
    const char m = take_last(rows, '0');
    const char n = take_last(columns, '1');
    const char k = take_last(depth, '2');
    const std::string front = StrCat(".", shared(true), rows, columns, depth);
    const std::string left = Arrange(a, front + m + k);
    const std::string right = Arrange(b, front + k + n);
    return {Add(StrCat("MatMul(", left, ", ", right, ")")), front + m + n};
  }

 private:
  std::string Add(std::string_view expression) {
    std::string name = StrCat("t", count_++);
    absl::StrAppend(&text, name, " = ", expression, "\n");
    return name;
  }

  int count_ = 0;
};

bool IsTerm(std::string_view labels) {
  return std::ranges::count(labels, '.') <= 1 &&
         std::ranges::all_of(labels, [](char c) { return c == '.' || absl::ascii_isalpha(c); });
}

}  // namespace

std::string DefineEinsum(Call& call) {
  const auto equation = call.Require<std::string>("equation");
  const std::string plain =
      absl::StrReplaceAll(absl::StrReplaceAll(equation, {{" ", ""}}), {{"...", "."}, {".", "?"}});
  const std::vector<std::string> sides = absl::StrSplit(plain, "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  std::string result =
      Letters(sides[0], [&](char c) { return std::ranges::count(sides[0], c) == 1; });
  std::ranges::sort(result);
  result = sides.size() > 1 ? sides[1] : "." + result;
  const std::string known = Letters(result, [&](char c) { return StrContains(sides[0], c); });
  if (sides.size() > 2 || std::ssize(terms) != call.input_count() || !IsTerm(result) ||
      !std::ranges::all_of(terms, IsTerm) ||
      known.size() + std::ranges::count(result, '.') != result.size()) {
    call.Fail(
        InvalidModel("\"", equation, "\" is no equation for ", call.input_count(), " inputs"));
    return "";
  }

  Writer writer;
  Term product = {"x0", terms[0]};
  for (size_t i = 1; i < terms.size(); ++i) {
    const std::string needed = result + absl::StrJoin(std::span(terms).subspan(i + 1), "");
    product = writer.Multiply(product, {StrCat("x", i), terms[i]}, needed);
  }
  const std::string last = writer.Arrange(product, result);
  return StrCat(writer.text, "y0 = Identity(", last, ")");
}

}  // namespace tenon
