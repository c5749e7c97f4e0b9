#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>

namespace tenon::cpu {

// One core's second-level cache, within the range that blocks are tuned for. Where the system does
// not tell, it is the least. It decides sizes of blocks and of scratch, but never a result.
inline int64_t CacheBytes() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10, 2 << 20);
  return bytes;
}

}  // namespace tenon::cpu
