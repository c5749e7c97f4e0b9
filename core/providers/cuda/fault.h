#pragma once

#include <cstdint>

namespace tenon::cuda {

// Where a kernel reports an index that is out of range, instead of following it. It lies in mapped
// pinned memory, so the host reads it without a copy. The first report stays.
struct Fault {
  int raised = 0;
  int64_t index = 0;
  int64_t extent = 0;  // Of the axis that `index` missed.
};

}  // namespace tenon::cuda
