#include "core/ops/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "core/common/dispatch.h"
#include "core/framework/ort_value.h"
#include "core/providers/cpu/elementwise.h"
#include "core/providers/cpu/image.h"
#include "core/providers/cpu/kernels.h"
#include "core/providers/cpu/maps.h"
#include "core/providers/cpu/regex.h"

namespace tenon::cpu {
namespace {

using Values = std::span<const OrtValue>;
using Pieces = std::vector<std::string_view>;

class RegexFullMatchKernel final : public Kernel {
 public:
  explicit RegexFullMatchKernel(Regex pattern) : pattern_(std::move(pattern)) {}

  absl::Status Compute(const ComputeContext& context) const override {
    bool* matches = context.outputs[0].as<bool>();
    for (const Text text : TextsOf(context.inputs[0])) {
      TENON_ASSIGN_OR_RETURN(*matches++, pattern_.Matches(text.view()));
    }
    return absl::OkStatus();
  }

 private:
  Regex pattern_;
};

KernelOr MakeRegexFullMatch(const KernelInfo& info) {
  TENON_ASSIGN_OR_RETURN(auto pattern, Regex::Compile(info.op_as<RegexFullMatchOp>().pattern));
  return NewKernel<RegexFullMatchKernel>(std::move(pattern));
}

absl::Status Concatenate(const Op& /*op*/, Values inputs, std::span<OrtValue> outputs,
                         HostAllocator allocate) {
  const Tensor& left = TensorOf(inputs[0]);
  const Tensor& right = TensorOf(inputs[1]);
  TENON_ASSIGN_OR_RETURN(const Dims shape, BroadcastShapes(left.shape, right.shape));
  TENON_RETURN_IF_ERROR(ByteSize(DataType::kString, shape).status());
  const Tensor result = Tensor::Dense(DataType::kString, shape);
  const LoopNest<2> nest(shape, {StridesWithin(left, result), StridesWithin(right, result)});
  std::string joined;
  const auto join = [&](int64_t i) -> std::string_view {
    const auto [a, b] = nest.OffsetsAt(i);
    return joined.assign(left.as<Text>()[a].view()).append(right.as<Text>()[b].view());
  };
  TENON_ASSIGN_OR_RETURN(outputs[0], MakeStrings(shape, join, allocate));
  return absl::OkStatus();
}

// The pieces of each element of a tensor of `shape`, along a new last axis.
absl::StatusOr<OrtValue> PadRows(Dims shape, const std::vector<Pieces>& rows,
                                 std::string_view padding, HostAllocator allocate) {
  int64_t width = 0;
  for (const Pieces& row : rows) width = std::max(width, std::ssize(row));
  shape.push_back(width);
  const auto piece = [&](int64_t i) {
    const Pieces& row = rows[i / width];
    return i % width < std::ssize(row) ? row[i % width] : padding;
  };
  return MakeStrings(shape, piece, allocate);
}

Pieces SplitOne(const StringSplitOp& op, std::string_view text) {
  const bool at_spaces = op.delimiter.empty();
  if (at_spaces) text = absl::StripAsciiWhitespace(text);
  Pieces pieces;
  if (at_spaces && text.empty()) return pieces;
  while (std::ssize(pieces) != op.most_cuts) {
    const size_t cut = at_spaces ? text.find_first_of(" \t\n\v\f\r") : text.find(op.delimiter);
    if (cut == std::string_view::npos) break;
    pieces.push_back(text.substr(0, cut));
    text.remove_prefix(cut + op.delimiter.size());
    if (at_spaces) text = absl::StripLeadingAsciiWhitespace(text);
  }
  pieces.push_back(text);
  return pieces;
}

absl::Status Split(const StringSplitOp& op, Values inputs, std::span<OrtValue> outputs,
                   HostAllocator allocate) {
  const Tensor& input = TensorOf(inputs[0]);
  TENON_ASSIGN_OR_RETURN(outputs[1], AllocateTensor(DataType::kInt64, input.shape, allocate));
  auto* count = TensorOf(outputs[1]).as<int64_t>();
  std::vector<Pieces> rows;
  for (const Text text : TextsOf(input)) {
    *count++ = std::ssize(rows.emplace_back(SplitOne(op, text.view())));
  }
  TENON_ASSIGN_OR_RETURN(outputs[0], PadRows(input.shape, rows, "", allocate));
  return absl::OkStatus();
}

// Calls `visit(code_point, bytes)` with each character.
template <typename Visit>
absl::Status ForEachCharacter(std::string_view text, Visit visit) {
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t code_point = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[at]),
                                       std::ssize(text) - static_cast<int64_t>(at), &code_point);
    if (size < 0) return InvalidArgument("a string is not UTF-8 at byte ", at);
    visit(code_point, text.substr(at, size));
    at += size;
  }
  return absl::OkStatus();
}

class NormalizerKernel final : public ValueKernel {
 public:
  using Case = StringNormalizerOp::Case;

  explicit NormalizerKernel(const StringNormalizerOp& op) : op_(op) {}

  absl::Status ReadStopWords() {
    for (const std::string& word : op_.stop_words) {
      TENON_ASSIGN_OR_RETURN(std::string key, InCase(word, key_case()));
      stop_words_.insert(std::move(key));
    }
    return absl::OkStatus();
  }

  absl::Status ComputeValues(Values inputs, std::span<OrtValue> outputs,
                             HostAllocator allocate) const override {
    const Tensor& input = TensorOf(inputs[0]);
    Dims shape = input.shape;
    if (shape.empty() || shape.size() > 2 || shape.Product(0, shape.size() - 1) != 1) {
      return InvalidArgument("the input must be [C] or [1,C], not ", shape);
    }
    std::vector<std::string> kept;
    for (const Text text : TextsOf(input)) {
      TENON_ASSIGN_OR_RETURN(const std::string key, InCase(text.view(), key_case()));
      if (stop_words_.contains(key)) continue;
      TENON_ASSIGN_OR_RETURN(kept.emplace_back(), InCase(text.view(), op_.letter_case));
    }
    if (kept.empty()) kept.emplace_back();
    shape.back() = std::ssize(kept);
    const auto word = [&](int64_t i) -> std::string_view { return kept[i]; };
    TENON_ASSIGN_OR_RETURN(outputs[0], MakeStrings(shape, word, allocate));
    return absl::OkStatus();
  }

 private:
  static absl::StatusOr<std::string> InCase(std::string_view text, Case wanted) {
    if (wanted == Case::kKept) return std::string(text);
    std::string result;
    const auto change = wanted == Case::kLower ? utf8proc_tolower : utf8proc_toupper;
    TENON_RETURN_IF_ERROR(ForEachCharacter(text, [&](int32_t code_point, std::string_view) {
      utf8proc_uint8_t bytes[4];
      result.append(bytes, bytes + utf8proc_encode_char(change(code_point), bytes));
    }));
    return result;
  }

  Case key_case() const { return op_.case_sensitive ? Case::kKept : Case::kLower; }

  const StringNormalizerOp& op_;
  std::unordered_set<std::string> stop_words_;
};

KernelOr MakeNormalizer(const KernelInfo& info) {
  auto kernel = std::make_unique<NormalizerKernel>(info.op_as<StringNormalizerOp>());
  TENON_RETURN_IF_ERROR(kernel->ReadStopWords());
  return kernel;
}

class TokenizerKernel final : public ValueKernel {
 public:
  // Without patterns, each character is a token.
  TokenizerKernel(const TokenizerOp& op, std::vector<Regex> patterns)
      : op_(op), patterns_(std::move(patterns)) {}

  absl::Status ComputeValues(Values inputs, std::span<OrtValue> outputs,
                             HostAllocator allocate) const override {
    const Tensor& input = TensorOf(inputs[0]);
    std::vector<Pieces> rows;
    for (const Text text : TextsOf(input)) {
      TENON_ASSIGN_OR_RETURN(rows.emplace_back(), Tokens(text.view()));
      if (!op_.marks_ends) continue;
      rows.back().insert(rows.back().begin(), "\x02");
      rows.back().emplace_back("\x03");
    }
    TENON_ASSIGN_OR_RETURN(outputs[0], PadRows(input.shape, rows, op_.padding, allocate));
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Pieces> Tokens(std::string_view text) const {
    Pieces tokens;
    TENON_RETURN_IF_ERROR(ForEachCharacter(text, [&](int32_t, std::string_view character) {
      if (patterns_.empty()) tokens.push_back(character);
    }));
    if (!patterns_.empty()) tokens = {text};
    for (const auto& pattern : patterns_) {
      for (const std::string_view piece : std::exchange(tokens, {})) {
        TENON_RETURN_IF_ERROR(Cut(pattern, piece, tokens));
      }
    }
    std::erase_if(tokens, [&](std::string_view token) {
      int64_t count = 0;
      ForEachCharacter(token, [&](int32_t, std::string_view) { ++count; }).IgnoreError();
      return count == 0 || count < op_.least_characters;
    });
    return tokens;
  }

  // Adds the matches, or what lies around them.
  absl::Status Cut(const Regex& pattern, std::string_view text, Pieces& pieces) const {
    size_t done = 0;
    while (done < text.size()) {
      TENON_ASSIGN_OR_RETURN(const auto match, pattern.Find(text, done));
      if (!match) break;
      const size_t begin = match->data() - text.data();
      pieces.push_back(op_.token ? *match : text.substr(done, begin - done));
      done = begin + match->size();
    }
    if (!op_.token) pieces.push_back(text.substr(done));
    return absl::OkStatus();
  }

  const TokenizerOp& op_;
  std::vector<Regex> patterns_;
};

KernelOr MakeTokenizer(const KernelInfo& info) {
  const auto& op = info.op_as<TokenizerOp>();
  std::vector<Regex> patterns;
  for (const std::string& pattern : op.token ? std::vector{*op.token} : op.separators) {
    if (pattern.empty()) continue;
    TENON_ASSIGN_OR_RETURN(patterns.emplace_back(), Regex::Compile(pattern));
  }
  return NewKernel<TokenizerKernel>(op, std::move(patterns));
}

template <typename T>
std::string Spell(T number) {
  if constexpr (std::is_integral_v<T>) {
    return absl::StrCat(+number);
  } else {
    const auto real = hwy::ConvertScalarTo<double>(number);
    if (std::isnan(real)) return "NaN";
    if (std::isinf(real)) return real > 0 ? "INF" : "-INF";
    return absl::StrFormat("%.8g", real);
  }
}

absl::Status Format(const Op& /*op*/, Values inputs, std::span<OrtValue> outputs,
                    HostAllocator allocate) {
  const Tensor& input = TensorOf(inputs[0]);
  return Dispatch(AllTypes(), input.type, [&]<typename T>() -> absl::Status {
    std::string text;
    const auto spell = [&](int64_t i) -> std::string_view {
      return text = Spell(input.as<T>()[i]);
    };
    TENON_ASSIGN_OR_RETURN(outputs[0], MakeStrings(input.shape, spell, allocate));
    return absl::OkStatus();
  });
}

class ParseKernel final : public Kernel {
 public:
  explicit ParseKernel(DataType to)
      : from_signed_(DataType::kInt64, to),
        from_unsigned_(DataType::kUint64, to),
        from_real_(DataType::kFloat64, to) {}

  absl::Status Compute(const ComputeContext& context) const override {
    void* const output = context.outputs[0].data;
    int64_t i = 0;
    for (const Text text : TextsOf(context.inputs[0])) {
      if (int64_t whole = 0; absl::SimpleAtoi(text.view(), &whole) && whole != 0) {
        from_signed_.Copy(&whole, 0, 1, output, i++, 1);
      } else if (uint64_t large = 0; absl::SimpleAtoi(text.view(), &large)) {
        from_unsigned_.Copy(&large, 0, 1, output, i++, 1);
      } else if (double real = 0; absl::SimpleAtod(text.view(), &real)) {
        from_real_.Copy(&real, 0, 1, output, i++, 1);
      } else {
        return InvalidArgument("\"", text.view().substr(0, 100), "\" is not a number");
      }
    }
    return absl::OkStatus();
  }

 private:
  Converter from_signed_;
  Converter from_unsigned_;
  Converter from_real_;
};

KernelOr MakeParse(const KernelInfo& info) { return NewKernel<ParseKernel>(info.output_type(0)); }

// The kernel of an operator that needs no more than a function.
template <typename OpType, auto kFunction>
KernelOr Make(const KernelInfo& info) {
  struct FunctionKernel final : ValueKernel {
    explicit FunctionKernel(const OpType& op) : op(op) {}

    absl::Status ComputeValues(Values inputs, std::span<OrtValue> outputs,
                               HostAllocator allocate) const override {
      return kFunction(op, inputs, outputs, allocate);
    }

    const OpType& op;
  };
  return NewKernel<FunctionKernel>(info.op_as<OpType>());
}

}  // namespace

std::span<const KernelRow> TextKernels() {
  static constexpr KernelRow kRows[] = {
      {"ImageDecoder", Make<ImageDecoderOp, DecodeImage>},
      {"RegexFullMatch", MakeRegexFullMatch},
      {"StringConcat", Make<Op, Concatenate>},
      {"StringNormalizer", MakeNormalizer},
      {"StringSplit", Make<StringSplitOp, Split>},
      {"com.microsoft.Tokenizer", MakeTokenizer},
      {"tenon.FormatNumbers", Make<Op, Format>},
      {"tenon.Lookup", MakeLookup},
      {"tenon.MapEntries", Make<Op, MapEntries>},
      {"tenon.MapsOfRows", Make<Op, MapsOfRows>},
      {"tenon.ParseNumbers", MakeParse},
  };
  return kRows;
}

}  // namespace tenon::cpu
