// The genai_config.json of onnxruntime-genai.
#pragma once

#include <filesystem>

#include "core/generation/json_object.h"
#include "core/generation/model_folder.h"

namespace tenon {

// Failures go to the status of `root`.
ModelFolder ReadGenaiConfig(JsonObject& root, const std::filesystem::path& directory,
                            const SessionOptions& session);

// The keys that its "search" has in common with the generation_config.json of transformers.
void ReadSearch(JsonObject& json, SearchOptions& search);

}  // namespace tenon
