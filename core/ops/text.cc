#include "core/ops/text.h"

#include <algorithm>

#include "core/ops/registry.h"
#include "core/ops/steering.h"

namespace tenon {
namespace {

using enum DataType;
using Types = std::span<const ValueType>;

class StringConcatOp final : public TextOp {
 public:
  explicit StringConcatOp(NodeReader& /*node*/) : TextOp(true) {}
};

// tenon.FormatNumbers: Cast to strings.
class FormatOp final : public TextOp {
 public:
  explicit FormatOp(NodeReader& /*node*/) : TextOp(true) {}

  absl::Status InferTypes(Types inputs, std::span<ValueType> outputs) const override {
    outputs[0] = {kString};
    return ExpectTypeClass(inputs, 0, TypeClass::kNumberOrBool);
  }
};

// tenon.ParseNumbers: Cast from strings.
class ParseOp final : public TextOp {
 public:
  explicit ParseOp(NodeReader& node)
      : TextOp(false), to_(FindDataType(node, "to").value_or(kFloat32)) {}

  absl::Status InferTypes(Types inputs, std::span<ValueType> outputs) const override {
    outputs[0] = {to_};
    return ExpectTensorOf(inputs, 0, {kString});
  }

 private:
  DataType to_;
};

// tenon.MapEntries: a map's keys and its values.
class MapEntriesOp final : public TextOp {
 public:
  explicit MapEntriesOp(NodeReader& /*node*/) : TextOp(true) {}

  absl::Status InferTypes(Types inputs, std::span<ValueType> outputs) const override {
    outputs[0] = {inputs[0].key};
    outputs[1] = {inputs[0].element};
    if (inputs[0].is_map() && !inputs[0].sequence && !inputs[0].optional) return absl::OkStatus();
    return InvalidModel("input 0 is ", inputs[0], " but must be a map");
  }
};

// tenon.MapsOfRows: for each row of input 0, a map from the keys in input 1 to its elements.
class MapsOfRowsOp final : public TextOp {
 public:
  explicit MapsOfRowsOp(NodeReader& /*node*/) : TextOp(true) {}

  absl::Status InferTypes(Types inputs, std::span<ValueType> outputs) const override {
    outputs[0] = {.element = kFloat32, .sequence = true, .key = inputs[1].element};
    TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {kFloat32}));
    return ExpectTensorOf(inputs, 1, {kInt64, kString});
  }
};

}  // namespace

absl::Status TextOp::InferTypes(Types inputs, std::span<ValueType> outputs) const {
  TENON_RETURN_IF_ERROR(ExpectTensorOf(inputs, 0, {kString}));
  return Op::InferTypes(inputs, outputs);
}

absl::Status RegexFullMatchOp::InferTypes(Types inputs, std::span<ValueType> outputs) const {
  outputs[0] = {kBool};
  return ExpectTensorOf(inputs, 0, {kString});
}

absl::Status StringSplitOp::InferTypes(Types inputs, std::span<ValueType> outputs) const {
  outputs[1] = {kInt64};
  return TextOp::InferTypes(inputs, outputs.first(1));
}

StringNormalizerOp::StringNormalizerOp(NodeReader& node)
    : TextOp(true),
      letter_case(node.Choice<Case>(
          "case_change_action", "NONE",
          {{"NONE", Case::kKept}, {"LOWER", Case::kLower}, {"UPPER", Case::kUpper}})),
      case_sensitive(node.Flag("is_case_sensitive", false)),
      stop_words(node.List<std::string>("stopwords")) {}

TokenizerOp::TokenizerOp(NodeReader& node)
    : TextOp(true),
      marks_ends(node.Flag("mark", false)),
      least_characters(node.Int("mincharnum", 1)),
      padding(node.String("pad_value", "")),
      token(node.Find<std::string>("tokenexp")),
      separators(node.List<std::string>("separators")) {
  if (token.has_value() != separators.empty()) {
    node.Fail(InvalidModel("it must have either tokenexp or separators"));
  }
}

absl::Status LookupOp::InferTypes(Types inputs, std::span<ValueType> outputs) const {
  outputs[0] = {kInt64};
  TENON_RETURN_IF_ERROR(ExpectTypeClass(inputs, 1, TypeClass::kComparable));
  return ExpectTensorOf(inputs, 0, {inputs[1].element});
}

ImageDecoderOp::ImageDecoderOp(NodeReader& node)
    : TextOp(true),
      pixels(node.Choice<Pixels>(
          "pixel_format", "RGB",
          {{"RGB", Pixels::kRgb}, {"BGR", Pixels::kBgr}, {"Grayscale", Pixels::kGrey}})) {}

absl::Status ImageDecoderOp::InferTypes(Types inputs, std::span<ValueType> outputs) const {
  outputs[0] = {kUint8};
  return ExpectTensorOf(inputs, 0, {kUint8});
}

std::span<const OpRow> TextOps() {
  static constexpr OpRow kRows[] = {
      {"ImageDecoder", {1, 1}, {1, 1}, New<ImageDecoderOp>},
      {"RegexFullMatch", {1, 1}, {1, 1}, New<RegexFullMatchOp>},
      {"StringConcat", {2, 2}, {1, 1}, New<StringConcatOp>},
      {"StringNormalizer", {1, 1}, {1, 1}, New<StringNormalizerOp>},
      {"StringSplit", {1, 1}, {2, 2}, New<StringSplitOp>},
      {"com.microsoft.Tokenizer", {1, 1}, {1, 1}, New<TokenizerOp>},
      {"tenon.FormatNumbers", {1, 1}, {1, 1}, New<FormatOp>},
      {"tenon.Lookup", {2, 2}, {1, 1}, New<LookupOp>},
      {"tenon.MapEntries", {1, 1}, {2, 2}, New<MapEntriesOp>},
      {"tenon.MapsOfRows", {2, 2}, {1, 1}, New<MapsOfRowsOp>},
      {"tenon.ParseNumbers", {1, 1}, {1, 1}, New<ParseOp>},
  };
  return kRows;
}

}  // namespace tenon
