// The public Decoder's defaults, its settings and its factory.
#include "tenon/decoder.h"

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/generation/json_object.h"
#include "core/generation/pipeline_decoder.h"
#include "core/session/guarded.h"

namespace tenon {
namespace {

[[noreturn]] void Lacks(std::string_view method) {
  throw Error(ErrorCode::kNotImplemented, absl::StrCat("this decoder has no ", method));
}

// A name that is left at its default does not override the folder's. Empty for one of those.
std::string Chosen(const DecoderSettings& settings,
                   std::vector<std::string> DecoderSettings::* list, size_t i) {
  const bool chosen =
      i < (settings.*list).size() && (settings.*list)[i] != (DecoderSettings().*list)[i];
  return chosen ? (settings.*list)[i] : "";
}

absl::StatusOr<std::shared_ptr<Pipeline>> OpenPipeline(const DecoderSettings& settings,
                                                       const DecoderOptions& options) {
  if (settings.config_path.empty()) return InvalidArgument("config_path must name a model");
  TENON_ASSIGN_OR_RETURN(ModelFolder folder,
                         ReadModelFolder(settings.config_path[0], options.session));
  const auto input = [&](size_t i) { return Chosen(settings, &DecoderSettings::model_inputs, i); };
  const auto output = [&](size_t i) {
    return Chosen(settings, &DecoderSettings::model_outputs, i);
  };
  constexpr std::array kRoles = {Role::kIds, Role::kMask, Role::kPositions};
  for (size_t i = 0; i < kRoles.size(); ++i) {
    if (!input(i).empty()) folder.Rename(kRoles[i], input(i));
  }
  if (!output(0).empty()) folder.logits = output(0);
  if (settings.model_inputs.size() > 3 && settings.model_outputs.size() > 1) {
    folder.other_caches.push_back({settings.model_inputs[3], settings.model_outputs[1]});
  }

  TENON_ASSIGN_OR_RETURN(auto pipeline, Pipeline::Open(std::move(folder), options.float16_cache));
  for (size_t i = 0; i < kRoles.size(); ++i) {
    if (input(i).empty() || pipeline->wiring().FindInput(input(i)) != nullptr) continue;
    return InvalidArgument("model_inputs: ", settings.config_path[0], " has no input \"", input(i),
                           "\"");
  }
  return pipeline;
}

std::unique_ptr<Decoder> MakeDefault(const DecoderSettings& settings,
                                     const DecoderOptions& options) {
  const std::shared_ptr<Pipeline> pipeline = ValueOrThrow(OpenPipeline(settings, options));
  return std::make_unique<PipelineDecoder>(pipeline, pipeline->folder().search);
}

// One of the decoders that share a model and a cache.
class Sharer final : public Decoder {
 public:
  Sharer(std::shared_ptr<Decoder> shared, bool is_prefill)
      : shared_(std::move(shared)), is_prefill_(is_prefill) {}

  OrtValue Forward(const std::vector<Tokens>& tokens,
                   const std::function<bool()>& cancel) override {
    if (is_prefill_) shared_->Rewind(0);
    return shared_->Forward(tokens, cancel);
  }
  int64_t length() const override { return shared_->length(); }
  void Rewind(int64_t length) override { shared_->Rewind(length); }
  void Reorder(std::span<const int64_t> sources) override { shared_->Reorder(sources); }
  void SetInput(std::string_view name, OrtValue value) override {
    shared_->SetInput(name, std::move(value));
  }
  OrtValue Read(std::string_view name) const override { return shared_->Read(name); }

 private:
  std::shared_ptr<Decoder> shared_;
  bool is_prefill_;
};

struct Registry {
  struct Entry {
    DecoderKey key;
    DecoderFactory factory;
    std::map<std::vector<std::filesystem::path>, std::weak_ptr<Decoder>> alive;
  };

  // Graphs say how they are fed, so the families need nothing of their own.
  Registry() {
    for (const char* const family : {"Generic", "GPT2", "Llama", "Qwen"}) {
      entries.push_back({{"DefaultLlmInfer", family}, MakeDefault});
    }
  }

  Entry* Find(const DecoderKey& key) {
    const auto found = std::ranges::find_if(entries, [&](const Entry& entry) {
      return absl::EqualsIgnoreCase(entry.key.infer_key, key.infer_key) &&
             absl::EqualsIgnoreCase(entry.key.model_key, key.model_key);
    });
    return found == entries.end() ? nullptr : &*found;
  }

  std::recursive_mutex mutex;  // A factory may build on another decoder.
  std::deque<Entry> entries;
};

Registry& registry() {
  static auto* const registry = new Registry;  // Decoders may outlive static objects.
  return *registry;
}

}  // namespace

void Decoder::Reorder(std::span<const int64_t> /*sources*/) { Lacks("Reorder"); }
// NOLINTNEXTLINE(performance-unnecessary-value-param): overrides keep the value.
void Decoder::SetInput(std::string_view /*name*/, OrtValue /*value*/) { Lacks("SetInput"); }
OrtValue Decoder::Read(std::string_view /*name*/) const { Lacks("Read"); }

DecoderSettings DecoderSettings::FromJson(std::string_view json) {
  return Guarded([&] {
    DecoderSettings settings;
    JsonObject root = JsonObject::Parse(json, "the decoder's settings");
    root.Read("is_prefill", settings.is_prefill);
    root.Read("config_path", settings.config_path);
    root.Read("model_key", settings.model_key);
    root.Read("infer_key", settings.infer_key);
    root.Read("model_inputs", settings.model_inputs);
    root.Read("model_outputs", settings.model_outputs);
    ThrowIfError(root.status());
    return settings;
  });
}

std::string DecoderSettings::ToJson() const {
  const nlohmann::ordered_json json = {{"version", 1},
                                       {"is_prefill", is_prefill},
                                       {"config_path", config_path},
                                       {"model_key", model_key},
                                       {"infer_key", infer_key},
                                       {"model_inputs", model_inputs},
                                       {"model_outputs", model_outputs}};
  try {
    return json.dump(2);
  } catch (const nlohmann::json::type_error&) {
    throw Error(ErrorCode::kInvalidArgument, "the decoder's settings have text that is not UTF-8");
  }
}

void RegisterDecoder(const DecoderKey& key, DecoderFactory factory) {
  if (!factory) throw Error(ErrorCode::kInvalidArgument, "the decoder's factory is empty");
  const std::lock_guard lock(registry().mutex);
  Registry::Entry* const known = registry().Find(key);
  (known != nullptr ? *known : registry().entries.emplace_back()) =
      Registry::Entry{key, std::move(factory)};
}

std::vector<DecoderKey> DecoderKeys() {
  const std::lock_guard lock(registry().mutex);
  std::vector<DecoderKey> keys;
  for (const Registry::Entry& entry : registry().entries) keys.push_back(entry.key);
  return keys;
}

std::unique_ptr<Decoder> CreateDecoder(const DecoderSettings& settings,
                                       const DecoderOptions& options) {
  return Guarded([&]() -> std::unique_ptr<Decoder> {
    const std::lock_guard lock(registry().mutex);
    Registry::Entry* const entry = registry().Find({settings.infer_key, settings.model_key});
    if (entry == nullptr) {
      const auto spell = [](std::string* out, const DecoderKey& key) {
        absl::StrAppend(out, key.infer_key, "/", key.model_key);
      };
      throw Error(ErrorCode::kInvalidArgument,
                  absl::StrCat("no decoder has the infer_key \"", settings.infer_key,
                               "\" and the model_key \"", settings.model_key, "\"; there are ",
                               absl::StrJoin(DecoderKeys(), ", ", spell)));
    }
    std::vector<std::filesystem::path> paths;
    for (const std::string& path : settings.config_path) {
      std::error_code error;
      const std::filesystem::path real = std::filesystem::canonical(path, error);
      paths.push_back(error ? std::filesystem::path(path) : real);
    }
    std::erase_if(entry->alive, [](const auto& each) { return each.second.expired(); });
    std::shared_ptr<Decoder> shared = entry->alive[paths].lock();
    if (!shared) shared = DecoderFactory(entry->factory)(settings, options);
    if (!shared) throw Error(ErrorCode::kInvalidArgument, "the decoder's factory returned nothing");
    entry->alive[paths] = shared;
    return std::make_unique<Sharer>(std::move(shared), settings.is_prefill);
  });
}

}  // namespace tenon
