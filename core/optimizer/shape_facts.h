#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/graph/graph.h"

namespace tenon {

// What holds of a tensor's shape in every request that succeeds. It follows from constants and
// operators alone, never from what the file declares.
struct ShapeFacts {
  int min_rank = 0;
  std::optional<int64_t> last_dim;
};

// One for each value.
std::vector<ShapeFacts> DeriveShapeFacts(const Model& model);

}  // namespace tenon
