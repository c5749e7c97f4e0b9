#include "core/generation/genai_config.h"

#include "onnxruntime_test/fuzz/fuzz.h"

namespace tenon::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  JsonObject root = JsonObject::Parse(AsText(data, size), "genai_config.json");
  if (!root.status().ok()) return 0;
  const ModelFolder folder = ReadGenaiConfig(root, "folder", {});
  Require(!root.status().ok() || !folder.stages.empty());
  return 0;
}

}  // namespace tenon::fuzz
