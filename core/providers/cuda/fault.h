#pragma once

#include <cstdint>

namespace tenon::cuda {

// Where a kernel reports a number that is out of range, instead of following it. It lies in mapped
// pinned memory, so the host reads it without a copy. The first report stays.
struct Fault {
  enum Kind {
    kNone,
    kIndex,     // Along an axis, from either end.
    kPosition,  // In a table or a cache.
    kLength,    // Of a sequence, among the keys.
  };

  int kind = kNone;
  int64_t number = 0;
  int64_t extent = 0;  // Of what `number` missed.
};

}  // namespace tenon::cuda
