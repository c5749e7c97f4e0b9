#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

// Numbers values from zero, so that a request deals in indices and only messages in names.
class OrtValueNameIdxMap {
 public:
  // Always makes a new index. A name that is used twice is found under its first.
  int32_t Add(std::string_view name) {
    const auto index = static_cast<int32_t>(names_.size());
    names_.emplace_back(name);
    indices_.emplace(name, index);
    return index;
  }

  std::optional<int32_t> Find(std::string_view name) const {
    const auto found = indices_.find(name);
    return found == indices_.end() ? std::nullopt : std::optional(found->second);
  }

  const std::string& name(int32_t index) const { return names_[index]; }

 private:
  std::vector<std::string> names_;
  std::map<std::string, int32_t, std::less<>> indices_;
};

}  // namespace tenon
