#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tenon/data_type.h"

namespace tenon {

// One dimension as the file declares it.
struct Dimension {
  std::optional<int64_t> size;  // Empty for a free dimension.
  std::string name;
  std::string denotation;
};

// An input or output as the file declares it.
struct ValueInfo {
  std::string name;
  ValueType type;
  std::optional<std::vector<Dimension>> shape;  // Empty if even the rank is not declared.
};

struct ModelMetadata {
  std::string producer_name;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, int64_t> opsets;  // By domain; the default domain is "".
  std::map<std::string, std::string> custom;
};

}  // namespace tenon
