// Operators on strings, and on the maps of ai.onnx.ml.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/ops/node_reader.h"
#include "core/ops/op.h"

namespace tenon {

// Makes something of each element of input 0, or finds its sizes as it runs.
class TextOp : public Op {
 public:
  absl::Status InferShapes(Args inputs, std::span<Dims> outputs) const final {
    outputs[0] = inputs[0].shape;
    return absl::OkStatus();
  }

  // By default, from strings to strings.
  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;

 protected:
  explicit TextOp(bool dynamic) : Op({.dynamic = dynamic}) {}
};

class RegexFullMatchOp final : public TextOp {
 public:
  explicit RegexFullMatchOp(NodeReader& node)
      : TextOp(false), pattern(node.Require<std::string>("pattern")) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;

  const std::string pattern;
};

class StringSplitOp final : public TextOp {
 public:
  explicit StringSplitOp(NodeReader& node)
      : TextOp(true),
        delimiter(node.String("delimiter", "")),
        most_cuts(node.Int("maxsplit", -1)) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;

  const std::string delimiter;  // Empty for any run of white space.
  const int64_t most_cuts;      // Negative for no limit.
};

// Letter case is Unicode's, whatever the locale.
class StringNormalizerOp final : public TextOp {
 public:
  enum class Case { kKept, kLower, kUpper };

  explicit StringNormalizerOp(NodeReader& node);

  const Case letter_case;
  const bool case_sensitive;
  const std::vector<std::string> stop_words;
};

// com.microsoft.Tokenizer, which scikit-learn's text pipelines become.
class TokenizerOp final : public TextOp {
 public:
  explicit TokenizerOp(NodeReader& node);

  const bool marks_ends;
  const int64_t least_characters;
  const std::string padding;
  // Regular expressions: of a token or, without that, of what lies between two.
  const std::optional<std::string> token;
  const std::vector<std::string> separators;
};

// tenon.Lookup: the last position of each element of input 0 in input 1, a constant, or else -1.
// NaN equals NaN.
class LookupOp final : public TextOp {
 public:
  explicit LookupOp(NodeReader& node) : TextOp(false), must_find(node.Flag("must_find", false)) {}

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;

  const bool must_find;
};

class ImageDecoderOp final : public TextOp {
 public:
  enum class Pixels { kRgb, kBgr, kGrey };

  explicit ImageDecoderOp(NodeReader& node);

  absl::Status InferTypes(std::span<const ValueType> inputs,
                          std::span<ValueType> outputs) const override;

  const Pixels pixels;
};

}  // namespace tenon
