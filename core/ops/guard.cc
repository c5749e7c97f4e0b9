// tenon.Guard passes input 0 on, if all its inputs have the shapes that a fusion assumed. If not,
// it fails with FailedPrecondition, upon which a session runs the graph without that fusion.
//
// The attribute `shapes` has a pattern for each input, such as "B,Gn,T,64". They are matched from
// input 1 on, and input 0 comes last. An entry is a product of a number and letters. A letter that
// is new must stand alone, and takes the size that it meets. The first entry may instead be "*",
// for any leading axes, or "...", for the same leading axes wherever it appears.
//
// The result is a view, or with `dense` the very bytes, for a reader that takes no strides.
#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/ops/registry.h"

namespace tenon {
namespace {

struct Product {
  int64_t factor = 1;
  std::string letters;
};

struct Pattern {
  enum class Leading { kNone, kAny, kShared };

  std::string text;
  Leading leading = Leading::kNone;
  std::vector<Product> sizes;
};

std::optional<Pattern> Parse(const std::string& text) {
  Pattern pattern = {text};
  if (text.empty()) return pattern;
  std::vector<std::string_view> entries = absl::StrSplit(text, ',');
  if (entries[0] == "*" || entries[0] == "...") {
    pattern.leading = entries[0] == "*" ? Pattern::Leading::kAny : Pattern::Leading::kShared;
    entries.erase(entries.begin());
  }
  for (const std::string_view entry : entries) {
    const size_t digits = std::ranges::find_if_not(entry, absl::ascii_isdigit) - entry.begin();
    Product& size = pattern.sizes.emplace_back(Product{1, std::string(entry.substr(digits))});
    if (entry.empty() || !std::ranges::all_of(size.letters, absl::ascii_isalpha) ||
        (digits > 0 && !absl::SimpleAtoi(entry.substr(0, digits), &size.factor))) {
      return std::nullopt;
    }
  }
  return pattern;
}

// What the letters and the dots have come to stand for.
class Matcher {
 public:
  bool Matches(const Pattern& pattern, const Dims& shape) {
    const int64_t leading = shape.size() - std::ssize(pattern.sizes);
    if (leading < 0 || (leading > 0 && pattern.leading == Pattern::Leading::kNone)) return false;
    if (pattern.leading == Pattern::Leading::kShared) {
      if (!shared_) shared_ = shape.Slice(0, leading);
      if (shared_ != shape.Slice(0, leading)) return false;
    }
    return std::ranges::equal(pattern.sizes, shape.Slice(leading, shape.size()),
                              [&](const Product& p, int64_t size) { return Matches(p, size); });
  }

 private:
  bool Matches(const Product& product, int64_t size) {
    int64_t expected = product.factor;
    for (const char letter : product.letters) {
      std::optional<int64_t>& known = letters_[letter - 'A'];
      if (!known && product.factor == 1 && product.letters.size() == 1) known = size;
      if (!known || __builtin_mul_overflow(expected, *known, &expected)) return false;
    }
    return expected == size;
  }

  std::optional<Dims> shared_;
  std::array<std::optional<int64_t>, 'z' - 'A' + 1> letters_;
};

class GuardOp final : public Op {
 public:
  explicit GuardOp(NodeReader& node)
      : Op({.shape_inputs = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11},
            .aliasing = node.Flag("dense", false) ? Aliasing::kReshape : Aliasing::kView,
            .elementwise = true}) {
    for (const std::string& text : node.Require<std::vector<std::string>>("shapes")) {
      const std::optional<Pattern> pattern = Parse(text);
      if (!pattern) node.Fail(InvalidModel("\"", text, "\" is no pattern of a shape"));
      patterns_.push_back(pattern.value_or(Pattern()));
    }
  }

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override {
    if (inputs.size() != patterns_.size()) {
      return InvalidModel("has ", inputs.size(), " inputs but ", patterns_.size(), " shapes");
    }
    for (const ValueType& input : inputs) {
      if (input == ValueType() || !input.is_tensor()) return InvalidModel("takes only tensors");
    }
    outputs[0] = inputs[0];
    return absl::OkStatus();
  }

  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const override {
    Matcher matcher;
    for (int turn = 1; turn <= inputs.size(); ++turn) {
      const int i = turn % inputs.size();
      if (!matcher.Matches(patterns_[i], inputs[i].shape)) return Failure(inputs, i);
    }
    outputs[0] = inputs[0].shape;
    return absl::OkStatus();
  }

  StridedView View(Args inputs, const Dims& /*shape*/) const override {
    return {inputs[0].strides};
  }

 private:
  absl::Status Failure(Args inputs, int culprit) const {
    const auto fact = [&](int i) {
      return absl::StrCat("[", patterns_[i].text, "] is ", inputs[i].shape);
    };
    std::string message = absl::StrCat("input ", culprit, " is not as assumed: ", fact(culprit));
    for (int i = 1; i < (culprit == 0 ? inputs.size() : culprit); ++i) {
      absl::StrAppend(&message, i == 1 ? ", where " : " and ", fact(i));
    }
    return absl::FailedPreconditionError(message);
  }

  std::vector<Pattern> patterns_;
};

constexpr OpRow kOps[] = {{"tenon.Guard", {1, 12}, {1, 1}, New<GuardOp>}};

}  // namespace

std::span<const OpRow> GuardOps() { return kOps; }

}  // namespace tenon
