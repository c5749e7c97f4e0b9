// Generates tokens from a model's folder. docs/generation.md is the guide.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tenon/decoder.h"
#include "tenon/memory.h"

namespace tenon {

// The most beams, and the most sequences returned for one prompt.
inline constexpr int64_t kMaxBeams = 1024;

// Under the names of genai_config.json. Start from LanguageModel::search(), which has the folder's.
struct SearchOptions {
  // Each sequence's own length, prompt included. 0 stands for the model's context.
  int64_t max_length = 0;
  int64_t max_new_tokens = 0;  // Applies besides, unless it is 0.
  int64_t min_length = 0;      // No end token is chosen while a sequence is shorter.
  Tokens eos_token_id;         // Each of them ends a sequence, and is kept as its last token.

  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;

  bool do_sample = false;
  int64_t top_k = 50;  // 0 for all tokens.
  double top_p = 0;    // 0 or 1 for all.
  double temperature = 1;
  int64_t random_seed = -1;  // Negative for a new one each time.

  int64_t num_beams = 1;
  int64_t num_return_sequences = 1;  // The best beams, or that many samples.
  double length_penalty = 1;
  bool early_stopping = true;

  // The most tokens of a prompt that run at once. 0 stands for 512. A limit may lower it.
  int64_t chunk_size = 0;
};

struct GenerateOptions {
  NamedValues inputs;  // For Decoder::SetInput.
  // Called with each new token, and the place of its sequence in the result. Beams are reported
  // once the best are known.
  std::function<void(size_t sequence, Token token)> on_token;
  std::function<bool()> cancel;  // As in RunOptions.
};

// One sequence that grows by turns. One thread uses it at a time, and whatever fails or is
// cancelled leaves it as it was.
class Conversation {
 public:
  // Empties the decoder. `search` cannot have beams.
  Conversation(std::shared_ptr<Decoder> decoder, const SearchOptions& search);
  Conversation(Conversation&&) noexcept;
  Conversation& operator=(Conversation&&) noexcept;
  ~Conversation();

  const Tokens& tokens() const;
  Decoder& decoder() const;

  // Runs the model on these tokens, and starts a turn.
  void Append(const Tokens& tokens, const std::function<bool()>& cancel = nullptr);
  // Chooses a token and appends it. Empty once the turn has had an end token or reached a length.
  std::optional<Token> Next(const std::function<bool()>& cancel = nullptr);
  // Forgets all but the first `length` tokens, and starts a turn.
  void Rewind(int64_t length);
  // What the model gives for the next token, before any penalty: float [1, vocabulary].
  OrtValue Logits(const std::function<bool()>& cancel = nullptr);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

class Pipeline;

// A loaded folder. Copies stand for the same model. Any number of threads may use it; they take
// turns at running it, since it has one arena.
class LanguageModel {
 public:
  // `path` is a folder, the JSON file that describes it, or one ONNX file in it.
  explicit LanguageModel(const std::filesystem::path& path, const DecoderOptions& options = {});

  const SearchOptions& search() const;
  int64_t context_length() const;
  // Where the tokenizer's files are, if the model has any.
  const std::filesystem::path& tokenizer_folder() const;

  // Returns `num_return_sequences` sequences for each prompt in turn, prompts included. Each is
  // what its prompt would give alone.
  std::vector<Tokens> Generate(const std::vector<Tokens>& prompts, const SearchOptions& search,
                               const GenerateOptions& options = {}) const;

  // These keep the model alive, and have a cache of their own.
  Conversation CreateConversation(const SearchOptions& search) const;
  std::unique_ptr<Decoder> CreateDecoder(const SearchOptions& search) const;

  // What `batch` prompts take that are, or grow to, `search.max_length` tokens long. A limit of
  // `minimum_bytes` admits them, with prompts in smaller chunks.
  MemoryPlan Plan(const SearchOptions& search, int64_t batch = 1,
                  const NamedValues& inputs = {}) const;

  // As InferenceSession has them, for all stages together.
  MemoryStats memory_stats() const;
  void Trim() const;
  std::filesystem::path EndProfiling() const;

 private:
  std::shared_ptr<Pipeline> pipeline_;
};

}  // namespace tenon
