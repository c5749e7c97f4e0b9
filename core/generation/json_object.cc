#include "core/generation/json_object.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <span>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/common/byte_count.h"
#include "core/graph/byte_source.h"

namespace tenon {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMostBytes = size_t{4} << 20;
// An ordered object is copied by recursion and searched in linear time.
constexpr int kMostDepth = 64;
constexpr size_t kMostKeys = 10'000;

absl::StatusOr<std::string> ReadText(const std::filesystem::path& path) {
  TENON_ASSIGN_OR_RETURN(const ByteSource file, ByteSource::Open(path));
  if (file.IsGitLfsPointer()) return InvalidModel("this is a Git LFS pointer. Run `git lfs pull`.");
  if (file.size > kMostBytes) {
    return InvalidModel("it has ", FormatBytes(file.size), "; settings may have ",
                        FormatBytes(kMostBytes));
  }
  std::string text(file.size, '\0');
  TENON_RETURN_IF_ERROR(file.read(0, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::StatusOr<Json> ParseObject(std::string_view text) {
  std::vector<std::set<std::string>> keys;  // Of the objects that are open.
  std::string last_key;
  const auto check = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth > kMostDepth) {
      throw std::length_error(absl::StrCat("it nests more than ", kMostDepth, " deep"));
    }
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event != Json::parse_event_t::key) return true;
    last_key = parsed;
    if (!keys.back().insert(last_key).second) throw std::invalid_argument("the key is repeated");
    if (keys.back().size() > kMostKeys) {
      throw std::length_error(absl::StrCat("an object has more than ", kMostKeys, " keys"));
    }
    return true;
  };
  const auto malformed = [&](std::string_view cause) {
    const std::string where = last_key.empty() ? "" : absl::StrCat(" near \"", last_key, "\"");
    return InvalidModel("malformed JSON", where, ": ", cause);
  };
  try {
    Json json = Json::parse(text, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    if (json.is_object()) return json;
    return InvalidModel("it must be a JSON object, not a JSON ", json.type_name());
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // Starts with the library's "[id] ".
    return malformed(message.substr(message.find(' ') + 1));
  } catch (const std::logic_error& error) {
    return malformed(error.what());
  }
}

}  // namespace

struct JsonObject::Document {
  std::string name;
  Json json = Json::object();
  absl::Status status;
};

JsonObject::JsonObject(std::shared_ptr<Document> document, const Json* value, std::string path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {}

JsonObject JsonObject::Open(const std::filesystem::path& path) {
  const absl::StatusOr<std::string> text = ReadText(path);
  JsonObject root = Parse(text.value_or("{}"), path.native());
  root.document_->status.Update(At(path.native(), text.status()));
  return root;
}

JsonObject JsonObject::OpenIfThere(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? Open(path) : Parse("{}", path.native());
}

JsonObject JsonObject::Parse(std::string_view text, std::string name) {
  const auto document = std::make_shared<Document>(Document{std::move(name)});
  absl::StatusOr<Json> json = ParseObject(text);
  document->status = At(document->name, json.status());
  if (json.ok()) document->json = *std::move(json);
  return {document, &document->json, ""};
}

const absl::Status& JsonObject::status() const { return document_->status; }

std::string JsonObject::Place(std::string_view key) const {
  return absl::StrCat(document_->name, ": ", path_, key);
}

void JsonObject::Fail(std::string_view key, const absl::Status& cause) {
  document_->status.Update(At(Place(key), cause));
}

const Json* JsonObject::Find(std::string_view key) const {
  if (value_ == nullptr) return nullptr;
  const Json* found = nullptr;
  for (const auto& [name, value] : value_->get_ref<const Json::object_t&>()) {
    if (name == key || (found == nullptr && absl::EqualsIgnoreCase(name, key))) found = &value;
  }
  return found == nullptr || found->is_null() ? nullptr : found;
}

bool JsonObject::HasText(std::string_view key) const { return Has(key) && Find(key)->is_string(); }

void JsonObject::Require(std::string_view key) {
  if (!Has(key)) Fail(key, InvalidModel("it is required"));
}

const Json* JsonObject::Take(std::string_view key) { return *read_.insert(Find(key)).first; }

std::vector<const Json*> JsonObject::TakeList(std::string_view key) {
  const Json* const value = Take(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const Json*> items;
  for (const Json& item : *value) items.push_back(&item);
  return items;
}

bool JsonObject::Expect(bool holds, std::string_view key, const Json& value,
                        std::string_view wanted) {
  if (holds) return true;
  const std::string given =
      value.is_primitive() ? value.dump() : absl::StrCat("an ", value.type_name());
  Fail(key, InvalidModel("it must be ", wanted, ", not ", given));
  return false;
}

bool JsonObject::ExpectWhole(std::string_view key, const Json& value, int64_t least, int64_t most) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  const bool holds = number == std::floor(number) && number >= static_cast<double>(least) &&
                     number <= static_cast<double>(most);
  return Expect(holds, key, value, absl::StrCat("a whole number from ", least, " to ", most));
}

void JsonObject::Read(std::string_view key, bool& field) {
  const Json* const value = Take(key);
  if (value != nullptr && Expect(value->is_boolean(), key, *value, "true or false")) field = *value;
}

void JsonObject::Read(std::string_view key, int64_t& field, int64_t least, int64_t most) {
  const Json* const value = Take(key);
  if (value != nullptr && ExpectWhole(key, *value, least, most)) field = *value;
}

void JsonObject::Read(std::string_view key, double& field) {
  const Json* const value = Take(key);
  if (value != nullptr && Expect(value->is_number(), key, *value, "a number")) field = *value;
}

void JsonObject::Read(std::string_view key, std::string& field) {
  const Json* const value = Take(key);
  if (value != nullptr && Expect(value->is_string(), key, *value, "text")) field = *value;
}

void JsonObject::Read(std::string_view key, std::vector<std::string>& field) {
  if (Has(key)) field.clear();
  for (const Json* const item : TakeList(key)) {
    if (Expect(item->is_string(), key, *item, "text")) field.push_back(*item);
  }
}

void JsonObject::Read(std::string_view key, Tokens& field) {
  if (Has(key)) field.clear();
  for (const Json* const item : TakeList(key)) {
    if (ExpectWhole(key, *item, -1, INT32_MAX)) field.push_back(*item);
  }
}

JsonObject JsonObject::Child(std::string_view key, const Json* value) {
  const bool usable = value != nullptr && Expect(value->is_object(), key, *value, "an object");
  return {document_, usable ? value : nullptr, absl::StrCat(path_, key, ".")};
}

JsonObject JsonObject::Object(std::string_view key) { return Child(key, Take(key)); }

std::vector<JsonObject> JsonObject::Objects(std::string_view key) {
  std::vector<JsonObject> objects;
  for (const Json* const item : TakeList(key)) {
    const bool listed = item != Find(key);
    objects.push_back(
        Child(listed ? absl::StrCat(key, "[", objects.size(), "]") : std::string(key), item));
  }
  return objects;
}

std::vector<std::string> JsonObject::UnreadKeys(const std::set<std::string_view>& besides) const {
  std::vector<std::string> keys;
  if (value_ == nullptr) return keys;
  for (const auto& [name, value] : value_->get_ref<const Json::object_t&>()) {
    if (value.is_null() || read_.contains(&value)) continue;
    if (!besides.contains(absl::AsciiStrToLower(name))) keys.push_back(name);
  }
  return keys;
}

}  // namespace tenon
