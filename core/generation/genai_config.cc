#include "core/generation/genai_config.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/common/log.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

// The format grows with each release, so most objects may have keys that Tenon has not heard of.
void WarnOfUnread(const JsonObject& json, const std::set<std::string_view>& without_effect = {}) {
  for (const std::string& key : json.UnreadKeys(without_effect)) {
    Log(Severity::kWarning, json.Place(key), " means nothing to Tenon and is ignored");
  }
}

// For the objects in which a misspelt key would change results in silence.
void RefuseUnread(JsonObject& json, const std::set<std::string_view>& without_effect) {
  for (const std::string& key : json.UnreadKeys(without_effect)) {
    json.Fail(key, InvalidModel("there is no such key"));
  }
}

template <typename T>
void ReadChoice(JsonObject& json, std::string_view key, const std::map<std::string, T>& choices,
                T& field) {
  if (!json.Has(key)) return;
  std::string text;
  json.Read(key, text);
  std::vector<std::string> known;
  for (const auto& [name, value] : choices) {
    if (absl::EqualsIgnoreCase(name, text)) return void(field = value);
    known.push_back(name);
  }
  json.Fail(key, InvalidModel("\"", text, "\" is none of ", absl::StrJoin(known, ", ")));
}

std::vector<ProviderOptions> ReadProviders(JsonObject& session) {
  std::vector<ProviderOptions> providers;
  for (JsonObject& entry : session.Objects("provider_options")) {
    for (const std::string& name : entry.UnreadKeys()) {
      ProviderOptions provider = {absl::AsciiStrToLower(name)};
      if (provider.name != "cpu" && provider.name != "cuda") {
        Log(Severity::kWarning, entry.Place(name), " is skipped: Tenon has no such provider");
        continue;
      }
      JsonObject options = entry.Object(name);
      for (const char* const key : {"device_id", "use_tf32"}) {
        if (provider.name == "cuda" && options.Has(key)) options.Read(key, provider.options[key]);
      }
      providers.push_back(std::move(provider));
    }
  }
  return providers;
}

SessionOptions ReadSession(JsonObject json, SessionOptions session) {
  for (const auto& [key, field] : {std::pair("intra_op_num_threads", &session.intra_op_num_threads),
                                   {"inter_op_num_threads", &session.inter_op_num_threads}}) {
    int64_t threads = *field;
    json.Read(key, threads);
    *field = static_cast<int>(threads);
  }
  json.Read("enable_cpu_mem_arena", session.enable_cpu_mem_arena);
  json.Read("enable_mem_pattern", session.enable_mem_pattern);
  ReadChoice(json, "graph_optimization_level",
             {{"ORT_DISABLE_ALL", OptimizationLevel::kNone},
              {"ORT_ENABLE_BASIC", OptimizationLevel::kBasic},
              {"ORT_ENABLE_EXTENDED", OptimizationLevel::kAll},
              {"ORT_ENABLE_ALL", OptimizationLevel::kAll}},
             session.optimization_level);
  std::string profile = session.profile_file_prefix;
  json.Read("enable_profiling", profile);
  session.profile_file_prefix = profile;
  if (json.Has("provider_options")) session.providers = ReadProviders(json);
  if (json.Has("custom_ops_library")) {
    json.Fail("custom_ops_library",
              NotImplemented("Tenon loads no code that a folder names; remove the key, and give "
                             "the operators in SessionOptions"));
  }
  for (const std::string& key :
       json.UnreadKeys({"log_id", "log_severity_level", "log_verbosity_level"})) {
    if (json.HasText(key)) json.Read(key, session.config[key]);
  }
  WarnOfUnread(json, {"log_id", "log_severity_level", "log_verbosity_level"});
  return session;
}

// The caller's options, with the folder's where those are defaults.
SessionOptions Merged(SessionOptions caller, SessionOptions folder) {
  const SessionOptions defaults;
  const auto fill = [&](auto... field) {
    ((caller.*field = caller.*field == defaults.*field ? folder.*field : caller.*field), ...);
  };
  fill(&SessionOptions::intra_op_num_threads, &SessionOptions::inter_op_num_threads,
       &SessionOptions::enable_cpu_mem_arena, &SessionOptions::enable_mem_pattern,
       &SessionOptions::optimization_level, &SessionOptions::profile_file_prefix);
  if (caller.providers.empty()) caller.providers = folder.providers;
  caller.config.merge(folder.config);
  return caller;
}

StageConfig ReadFilename(JsonObject& json, std::string name, const fs::path& directory) {
  std::string filename;
  json.Require("filename");
  json.Read("filename", filename);
  std::ranges::replace(filename, '\\', '/');
  return {.name = std::move(name), .file = directory / filename, .place = json.Place("")};
}

// Its session has the folder's options alone.
StageConfig ReadStage(JsonObject json, const std::string& name, const fs::path& directory,
                      const SessionOptions& of_decoder) {
  StageConfig stage = ReadFilename(json, name, directory);
  if (json.Has("inputs")) json.Read("inputs", stage.inputs.emplace());
  if (json.Has("outputs")) json.Read("outputs", stage.outputs.emplace());
  JsonObject forwarder = json.Object("output_names_forwarder");
  for (const std::string& output : forwarder.UnreadKeys()) {
    forwarder.Read(output, stage.output_names_forwarder[output]);
  }
  json.Read("run_on_prompt", stage.run_on_prompt);
  json.Read("run_on_token_gen", stage.run_on_token_gen);
  json.Read("is_lm_head", stage.is_lm_head);
  json.Read("reset_session_idx", stage.reset_session_idx, -1);
  bool inherits = false;
  json.Read("inherit_session_options", inherits);
  inherits |= !json.Has("session_options");
  stage.session =
      ReadSession(json.Object("session_options"), inherits ? of_decoder : SessionOptions());
  RefuseUnread(json, {"run_options"});
  return stage;
}

void ReadStages(JsonObject& decoder, const fs::path& directory, const SessionOptions& caller,
                ModelFolder& folder) {
  const SessionOptions common = ReadSession(decoder.Object("session_options"), {});
  for (JsonObject& group : decoder.Objects("pipeline")) {
    for (const std::string& name : group.UnreadKeys()) {
      folder.stages.push_back(ReadStage(group.Object(name), name, directory, common));
    }
  }
  folder.place = decoder.Place(folder.stages.empty() ? "filename" : "pipeline");
  if (folder.stages.empty()) {
    folder.stages.push_back(ReadFilename(decoder, "decoder", directory));
    folder.stages[0].session = common;
  }
  for (StageConfig& stage : folder.stages) stage.session = Merged(caller, stage.session);
}

void ReadNames(JsonObject inputs, JsonObject outputs, ModelFolder& folder) {
  for (const auto& [key, role] : ModelFolder().roles) {
    if (!inputs.Has(key)) continue;
    std::string name;
    inputs.Read(key, name);
    folder.Rename(role, name);
  }
  CacheNames values = {"past_key_values.%d.value", "present.%d.value"};
  CacheNames combined = {"past_%d", "present_%d"};
  for (const auto& [infix, names] :
       {std::pair("key_", &folder.keys), {"value_", &values}, {"", &combined}}) {
    inputs.Read(absl::StrCat("past_", infix, "names"), names->past);
    outputs.Read(absl::StrCat("present_", infix, "names"), names->present);
  }
  folder.other_caches.insert(folder.other_caches.begin(), {values, combined});
  outputs.Read("logits", folder.logits);
}

Window ReadWindow(JsonObject json, int64_t context_length) {
  Window window = {.pads_first = true, .slides_cache = true};
  bool slides_inputs = true;
  json.Require("window_size");
  json.Read("window_size", window.size, 1);
  json.Read("pad_value", window.pad_value, INT32_MIN);
  ReadChoice(json, "alignment", {{"right", true}, {"left", false}}, window.pads_first);
  json.Read("slide_inputs", slides_inputs);
  json.Read("slide_key_value_cache", window.slides_cache);
  RefuseUnread(json, {"layers", "cache_slack"});
  if (!slides_inputs && !window.slides_cache) return {};  // Attention has the window.
  if (!slides_inputs) {
    json.Fail("slide_inputs", NotImplemented("slide_key_value_cache needs it to be true"));
  }
  const int64_t most = window.slides_cache ? context_length / 2 : context_length;
  if (window.size < 2 || window.size > most) {
    json.Fail("window_size", InvalidModel("with a context_length of ", context_length,
                                          " it must be from 2 to ", most, ", not ", window.size));
  }
  return window;
}

void ReadDecoder(JsonObject decoder, const fs::path& directory, const SessionOptions& session,
                 ModelFolder& folder) {
  ReadStages(decoder, directory, session, folder);
  ReadNames(decoder.Object("inputs"), decoder.Object("outputs"), folder);
  decoder.Read("hidden_size", folder.hidden_size);
  decoder.Read("num_key_value_heads", folder.kv_heads);
  decoder.Read("head_size", folder.head_size);
  if (decoder.Has("sliding_window")) {
    folder.window = ReadWindow(decoder.Object("sliding_window"), folder.context_length);
    folder.attends_locally = true;
  }
  WarnOfUnread(decoder, {"filename", "num_attention_heads", "num_hidden_layers", "run_options"});
}

}  // namespace

void ReadSearch(JsonObject& json, SearchOptions& search) {
  json.Read("max_length", search.max_length);
  json.Read("max_new_tokens", search.max_new_tokens);
  json.Read("min_length", search.min_length);
  json.Read("repetition_penalty", search.repetition_penalty);
  json.Read("no_repeat_ngram_size", search.no_repeat_ngram_size);
  json.Read("do_sample", search.do_sample);
  json.Read("top_k", search.top_k);
  json.Read("top_p", search.top_p);
  json.Read("temperature", search.temperature);
  json.Read("num_beams", search.num_beams, 1, kMaxBeams);
  json.Read("num_return_sequences", search.num_return_sequences, 1, kMaxBeams);
  json.Read("length_penalty", search.length_penalty);
  // transformers also has "never".
  if (!json.HasText("early_stopping")) json.Read("early_stopping", search.early_stopping);
}

ModelFolder ReadGenaiConfig(JsonObject& root, const fs::path& directory,
                            const SessionOptions& session) {
  ModelFolder folder;
  root.Require("model");
  JsonObject model = root.Object("model");
  model.Require("context_length");
  model.Read("context_length", folder.context_length, 1);
  folder.context_place = model.Place("context_length");
  model.Read("vocab_size", folder.vocabulary);
  model.Read("pad_token_id", folder.pad_token_id, -1);
  folder.search.eos_token_id = {static_cast<Token>(folder.pad_token_id)};
  model.Read("eos_token_id", folder.search.eos_token_id);
  std::string tokenizer;
  model.Read("tokenizer_dir", tokenizer);
  folder.tokenizer_folder = tokenizer.empty() ? directory : directory / tokenizer;
  if (model.Has("encoder")) model.Fail("encoder", NotImplemented("only decoders generate text"));
  model.Require("decoder");
  ReadDecoder(model.Object("decoder"), directory, session, folder);
  WarnOfUnread(model, {"type", "bos_token_id"});

  JsonObject search = root.Object("search");
  ReadSearch(search, folder.search);
  search.Read("random_seed", folder.search.random_seed, -1);
  search.Read("chunk_size", folder.search.chunk_size);
  WarnOfUnread(search, {"batch_size", "diversity_penalty", "past_present_share_buffer"});
  WarnOfUnread(root, {"engine"});
  return folder;
}

}  // namespace tenon
