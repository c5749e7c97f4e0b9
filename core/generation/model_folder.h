// What a model's folder says, whichever exporter wrote it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/common/status.h"
#include "tenon/language_model.h"

namespace tenon {

// The inputs that a decoder makes itself.
enum class Role {
  kIds,  // In a float type: their rows of the embedding file.
  kMask,
  kPositions,
  kCachePositions,
  kPastLength,
  kCurrentLength,
  kTotalLength,
  kUseCacheBranch,
  kLogitsToKeep,
  kLogitsIndex,
};
constexpr bool IsScalar(Role role) { return role >= Role::kPastLength; }

// "%d" stands for the same text in both.
struct CacheNames {
  std::string past;
  std::string present;
};

// Mostly under the names of genai_config.json.
struct StageConfig {
  std::string name;
  std::filesystem::path file;
  SessionOptions session;
  // Without a list, a stage has all of its graph's.
  std::optional<std::vector<std::string>> inputs;
  std::optional<std::vector<std::string>> outputs;
  std::map<std::string, std::string> output_names_forwarder;
  bool run_on_prompt = true;
  bool run_on_token_gen = true;
  bool is_lm_head = false;
  int64_t reset_session_idx = -1;
  std::string place;  // What its keys follow in a message. Empty if no JSON describes it.

  bool RunsOn(bool prompt) const { return prompt ? run_on_prompt : run_on_token_gen; }
  std::string Place(std::string_view key) const {
    return place.empty() ? file.native() : absl::StrCat(place, key);
  }
};

// Unless `size` is 0, prompts run in chunks of exactly that many tokens.
struct Window {
  int64_t size = 0;
  bool pads_first = false;
  bool slides_cache = false;
  int64_t pad_value = 0;
};

struct ModelFolder {
  std::vector<StageConfig> stages;
  std::string place;  // Of the stages as a whole.
  Window window;

  std::map<std::string, Role, std::less<>> roles = {
      {"input_ids", Role::kIds},
      {"attention_mask", Role::kMask},
      {"position_ids", Role::kPositions},
      {"cache_position", Role::kCachePositions},
      {"past_sequence_length", Role::kPastLength},
      {"current_sequence_length", Role::kCurrentLength},
      {"total_sequence_length", Role::kTotalLength},
      {"use_cache_branch", Role::kUseCacheBranch},
      {"num_logits_to_keep", Role::kLogitsToKeep},
      {"logits_index", Role::kLogitsIndex},
  };
  std::string logits = "logits";
  CacheNames keys = {"past_key_values.%d.key", "present.%d.key"};
  std::vector<CacheNames> other_caches = {{"past_key_values.%d", "present.%d"},
                                          {"past_%d", "present_%d"},
                                          {"past_key_values", "presents"}};

  int64_t context_length = 2048;
  std::string context_place;
  // 0 where the folder does not say.
  int64_t vocabulary = 0;
  int64_t hidden_size = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;

  int64_t pad_token_id = 0;
  int64_t first_position = 0;
  bool attends_locally = false;          // To a window of the cache, in which padding would count.
  std::filesystem::path embedding_file;  // Raw bfloat16 [vocabulary, hidden].
  std::filesystem::path tokenizer_folder;
  SearchOptions search;

  // Gives an input of the graph its role, in place of the name that had it.
  void Rename(Role role, const std::string& name);
};

// Stages get `session`, with the folder's settings where it has defaults.
absl::StatusOr<ModelFolder> ReadModelFolder(const std::filesystem::path& path,
                                            const SessionOptions& session);

}  // namespace tenon
