// Tokens in, logits out. docs/generation.md describes the folders that decoders are made from.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/session.h"

namespace tenon {

using Token = int32_t;
using Tokens = std::vector<Token>;

// A language model with the cache of one batch of sequences. One thread uses it at a time, and
// whatever fails or is cancelled leaves it as it was.
class Decoder {
 public:
  virtual ~Decoder() = default;

  // Appends tokens to each sequence, and returns the logits that follow them, as a float tensor
  // [batch, vocabulary]. The first call sets the batch. A sequence that is given no token stands
  // still, and its logits mean nothing. `cancel` is as in RunOptions.
  virtual OrtValue Forward(const std::vector<Tokens>& tokens,
                           const std::function<bool()>& cancel = nullptr) = 0;

  // The tokens in the longest sequence.
  virtual int64_t length() const = 0;
  // Forgets all but the first `length` tokens of each sequence. At 0, it takes any batch again.
  virtual void Rewind(int64_t length) = 0;

  // The rest throw kNotImplemented unless they are overridden.

  // Sequence i becomes what sequence `sources[i]` was.
  virtual void Reorder(std::span<const int64_t> sources);
  // Feeds an input that neither the decoder nor a stage makes, from now on.
  virtual void SetInput(std::string_view name, OrtValue value);
  // What a stage gave under this name when it last ran.
  virtual OrtValue Read(std::string_view name) const;
};

struct DecoderOptions {
  // The limit and the profile cover all stages together. Where a setting is left as it is here, the
  // folder's applies.
  SessionOptions session;
  bool float16_cache = false;  // As in StateOptions.
};

// A decoder as nndeploy describes one.
struct DecoderSettings {
  // A prefill decoder empties the cache before each Forward. The other kind goes on from it.
  bool is_prefill = true;
  // The first is a model's folder, or a file that describes the model.
  std::vector<std::string> config_path;
  std::string model_key = "Qwen";             // The family.
  std::string infer_key = "DefaultLlmInfer";  // The back end.
  // The graph's names for its tensors, in this order.
  std::vector<std::string> model_inputs = {"input_ids", "attention_mask", "position_ids",
                                           "past_key_values"};
  std::vector<std::string> model_outputs = {"logits", "presents"};

  // Keys that are left out keep their defaults, and unknown ones are ignored.
  static DecoderSettings FromJson(std::string_view json);
  std::string ToJson() const;

  bool operator==(const DecoderSettings&) const = default;
};

struct DecoderKey {
  std::string infer_key;
  std::string model_key;

  bool operator==(const DecoderKey&) const = default;
};

// It need not heed `is_prefill`, which CreateDecoder sees to.
using DecoderFactory =
    std::function<std::unique_ptr<Decoder>(const DecoderSettings&, const DecoderOptions&)>;

// These three are thread-safe. Keys match in any letter case.

// Replaces any factory that has this key.
void RegisterDecoder(const DecoderKey& key, DecoderFactory factory);
std::vector<DecoderKey> DecoderKeys();
// Decoders with the same paths and keys share one model and one cache for as long as any of them
// lives. The first one's names and options hold for all.
std::unique_ptr<Decoder> CreateDecoder(const DecoderSettings& settings,
                                       const DecoderOptions& options = {});

}  // namespace tenon
