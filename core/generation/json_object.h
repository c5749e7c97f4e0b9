#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/common/status.h"
#include "tenon/decoder.h"

namespace tenon {

// Reads settings from one object of a JSON document. The first failure, which names the document
// and the key, is kept in status(), so a reader need only look at the end. Keys match in any letter
// case, and a null counts as left out.
class JsonObject {
 public:
  static JsonObject Open(const std::filesystem::path& path);
  // As empty, if there is no such file.
  static JsonObject OpenIfThere(const std::filesystem::path& path);
  static JsonObject Parse(std::string_view text, std::string name);

  // Of the whole document.
  const absl::Status& status() const;
  // "folder/config.json: model.decoder.filename"
  std::string Place(std::string_view key) const;
  void Fail(std::string_view key, const absl::Status& cause);

  bool Has(std::string_view key) const { return Find(key) != nullptr; }
  bool HasText(std::string_view key) const;
  void Require(std::string_view key);

  // These leave `field` as it is if the key is left out. One item may stand for a list of it.
  void Read(std::string_view key, bool& field);
  void Read(std::string_view key, int64_t& field, int64_t least = 0, int64_t most = INT32_MAX);
  void Read(std::string_view key, double& field);
  void Read(std::string_view key, std::string& field);
  void Read(std::string_view key, std::vector<std::string>& field);
  void Read(std::string_view key, Tokens& field);

  JsonObject Object(std::string_view key);  // Empty if it is left out.
  std::vector<JsonObject> Objects(std::string_view key);

  // In the document's order: the keys that nothing has read, apart from these.
  std::vector<std::string> UnreadKeys(const std::set<std::string_view>& besides = {}) const;

 private:
  using Json = nlohmann::ordered_json;
  struct Document;

  JsonObject(std::shared_ptr<Document> document, const Json* value, std::string path);
  const Json* Find(std::string_view key) const;
  const Json* Take(std::string_view key);
  std::vector<const Json*> TakeList(std::string_view key);
  bool Expect(bool holds, std::string_view key, const Json& value, std::string_view wanted);
  bool ExpectWhole(std::string_view key, const Json& value, int64_t least, int64_t most);
  JsonObject Child(std::string_view key, const Json* value);

  std::shared_ptr<Document> document_;
  const Json* value_;  // Null for an empty one.
  std::string path_;   // Empty, or ends with a dot.
  std::set<const Json*> read_;
};

}  // namespace tenon
