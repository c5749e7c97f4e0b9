#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace tenon {

// The default domain has two spellings, and is "" here.
inline std::string_view CanonicalDomain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

// An operator's name as Node::op_type has it.
inline std::string QualifiedName(std::string_view domain, std::string_view name) {
  return CanonicalDomain(domain).empty() ? std::string(name) : absl::StrCat(domain, ".", name);
}

}  // namespace tenon
